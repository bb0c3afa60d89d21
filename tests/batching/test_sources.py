"""Several sources, their weights, and a separate validation set."""

import gc
import pickle
from collections import Counter
from itertools import chain

import pytest

from rwx_lightning import InputError, SessionDataModule
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.tokenizing.cache import TOKENS_FILE
from tests.commands import losses, refusal, rows
from tests.samples import answer, hinted, session, tiny_tokenizer, user, write


def chats(topic, count, **fields):
    return [session(f"{topic}{n}", user(f"{topic} {n}?"), answer(f"It is {n}."), **fields) for n in range(count)]


@pytest.fixture
def loaded(tmp_path):
    def load(*sources, validation=None, already_trained=(), **options):
        paths = [write(tmp_path, sessions, f"{number}.jsonl") for number, sessions in enumerate(sources)]
        if validation:
            options["val_path"] = write(tmp_path, validation, "val.jsonl")
        data = SessionDataModule(paths, tiny_tokenizer(), privacy="none", cache_dir=tmp_path / "cache", **options)
        data.already_trained = set(already_trained)
        data.setup()
        return data

    return load


def ids_of(batches):
    return list(chain.from_iterable(batch.session_ids for batch in batches))


def test_a_list_gives_the_steps_of_its_files_joined(loaded):
    first, second = chats("a", 7), chats("b", 5)
    apart = loaded(first, second, val_fraction=0.25, sessions_per_step=2)
    joined = loaded(first + second, val_fraction=0.25, sessions_per_step=2)
    assert apart.report.digest == joined.report.digest
    assert ids_of(apart.train_dataloader()) == ids_of(joined.train_dataloader())
    assert ids_of(pickle.loads(pickle.dumps(apart)).train_dataloader()) == ids_of(apart.train_dataloader())


def test_a_repeated_session_is_kept_once_and_a_repeated_id_is_numbered(loaded):
    first = chats("a", 2)
    data = loaded(first, [first[0] | {"id": "copy"}, session("a1", user("Other?"), answer("Yes."))])
    assert data.store.ids() == ["a0", "a1", "a1#2"]
    assert data.report.sessions_left_out == {"already in an earlier source": 1}
    assert [(row, kept.id) for row, kept in data.preparation.stored_sessions(data.store)][-1] == (2, "a1#2")


def test_an_opt_out_holds_for_a_copy_in_another_source(loaded):
    sessions = chats("a", 2)
    data = loaded(sessions, [sessions[0] | {"opted_out": True}])
    assert data.store.ids() == ["a1"]


def test_copies_with_other_labels_stay_on_one_side_of_the_split(loaded):
    data = loaded(chats("a", 12), chats("a", 12, user_id="someone"), val_fraction=0.5)
    held_out = set(data.store.fingerprints(data.val_sessions))
    assert len(held_out) == 6
    assert held_out.isdisjoint(data.store.fingerprints(data.train_sessions))


def test_weights_set_the_shares_of_an_epoch_and_epochs_take_turns(loaded):
    data = loaded(chats("a", 6), chats("b", 6), weights=[0.75, 0.25])
    ids = data.store.ids()
    epochs = [[ids[row] for row in data.split.sessions_of_epoch(0, epoch)] for epoch in range(3)]
    for epoch in epochs:
        assert Counter(name[0] for name in set(epoch)) == {"a": 6, "b": 2}
    assert set(chain(*epochs)) == set(ids)
    assert sorted(ids_of(data.train_dataloader())) == sorted(epochs[0])
    assert data.split.warnings() == ["With data.weights, it takes 3 epochs to train on every session."]


def test_a_validation_set_replaces_the_fraction_and_is_never_trained_on(loaded):
    sessions = chats("a", 4, group="task")
    data = loaded(sessions, validation=[sessions[0] | {"id": "renamed"}, *chats("v", 1)], val_fraction=0.5)
    assert sorted(ids_of(data.train_dataloader())) == ["a1", "a2", "a3"]
    assert sorted(ids_of(data.val_dataloader())) == ["renamed", "v0"]
    overlap, groups = data.split.warnings()
    assert "1 sessions of data.path that data.val_path holds too" in overlap
    assert "1 groups" in groups


def test_what_an_ancestor_trained_on_is_not_validated(loaded):
    earlier = loaded(chats("v", 1))
    known = earlier.store.fingerprints(earlier.train_sessions)
    data = loaded(chats("a", 2), validation=chats("v", 2), already_trained=known)
    assert ids_of(data.val_dataloader()) == ["v1"]
    assert sorted(ids_of(data.train_dataloader())) == ["a0", "a1"]


def test_a_changed_file_removes_the_cache_of_a_list_that_held_it(loaded, tmp_path):
    loaded(chats("a", 2), chats("b", 2))
    gc.collect()  # An entry is kept while its store is open.
    loaded(chats("a", 1))
    assert len(list(tmp_path.glob(f"cache/*/{TOKENS_FILE}"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1]}, "weights: give one for each of the 2 sources"),
        ({"weights": [1, 0]}, r"weights\[1\]: Input should be greater than 0"),
        ({"weights": [1, 1]}, "data.weights: .*1.jsonl has no session to train on"),
        ({"val_path": []}, "val_path: name a file"),
        ({"val_path": {"path": "a", "weight": 2}}, "weights go in data.weights"),
        ({"val_path": "hf:"}, "write a dataset as hf:OWNER/NAME"),
        ({"val_path": "team/sessions"}, "data.val_path: cannot read .* write hf:team/sessions"),
        ({"validation": chats("a", 2)}, "data.path: .* has no trainable turn .*2 of data.path that data.val_path"),
        ({"validation": chats("v", 2, outcome="failure")}, "data.val_path: .*val.jsonl has no turn to score"),
    ],
)
def test_bad_sources_are_named(loaded, options, message):
    with pytest.raises(InputError, match=message):
        loaded(chats("a", 2), chats("a", 2), **options)


def test_a_checkpoint_from_before_these_keys_resumes_only_without_them(loaded):
    state = loaded(chats("a", 2), chats("b", 2)).state_dict()
    del state["identity"]["data.weights"], state["identity"]["data.val_path"]
    loaded(chats("a", 2), chats("b", 2)).load_state_dict(state)
    with pytest.raises(InputError, match=r"data\.weights: this differs"):
        loaded(chats("a", 2), chats("b", 2), weights=[2, 1]).load_state_dict(state)


def test_a_mixed_run_resumes_and_records_what_it_trained_on(train, tmp_path, capsys):
    mistakes = [session(f"a{n}", user(f"Go {n}"), answer("Bad.", **hinted()), outcome="failure") for n in range(2)]
    write(tmp_path, chats("a", 6), "good.jsonl")
    write(tmp_path, mistakes, "bad.jsonl")
    write(tmp_path, chats("v", 2), "val.jsonl")
    write(tmp_path, chats("w", 2), "other.jsonl")
    options = [f"data.path=[good.jsonl,{tmp_path}/bad.jsonl]", "data.weights=[1,1]", "scheduler=constant"]
    options += ["data.val_path=val.jsonl", "privacy=none"]

    whole = train(*options, run_dir="whole")
    train(*options, "trainer.max_steps=1")
    run = train(*options)
    assert losses(run) == losses(whole)
    assert [row["train/mistakes"] for row in rows(run)] == [2, 2]
    assert len(RunFolder(run).all_trained_sessions()) == 8
    card = (run / "model/README.md").read_text()
    assert "| good.jsonl | 6 | 2 | 0 |\n| bad.jsonl | 2 | 2 | 0 |\n| val.jsonl | 0 | 0 | 2 |\n" in card
    assert str(tmp_path) not in card
    capsys.readouterr()
    assert "data.val_path: this differs" in refusal(train, capsys, *options, "data.val_path=other.jsonl")
