"""Long sessions, the plan of an epoch, packing and the cache."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwx_lightning.batching import plan
from rwx_lightning.batching.batch import micro_batch, share_of_rank
from rwx_lightning.tokenizing.segments import SessionTokenizer
from tests.harness import prepared, turns_of
from tests.samples import (
    SEARCH,
    answer,
    call,
    fixed_sessions,
    hinted,
    random_sessions,
    result,
    session,
    tiny_tokenizer,
    user,
)

seeded = settings(derandomize=True, deadline=None, database=None)


def long_session(hint="Count on."):
    messages = [{"role": "system", "content": "The rules."}, user("The first request.")]
    for number in range(15):
        labels = hinted(hint) if number % 4 == 0 else {}
        messages += [call(f'{{"query": "q{number}."}}'), result(f"r{number}."), answer(f"a{number}.", **labels)]
        messages.append(user(f"u{number}."))
    return session("long", *messages, tools=[SEARCH])


def test_turns_past_the_limit_are_left_out_and_counted(tmp_path):
    tokenizer = tiny_tokenizer()
    whole = turns_of(prepared(tmp_path, [long_session()], tokenizer))
    data = prepared(tmp_path, [long_session()], tokenizer, max_length=whole[9].student.stop)
    assert [turn.context.tolist() for turn in turns_of(data)] == [turn.context.tolist() for turn in whole[:10]]
    assert data.report.turn_notes == {"past the length limit": 20}


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3"])
@pytest.mark.parametrize("limit", [600, 900])
def test_windows_train_each_turn_once_with_the_head_and_recent_history(tmp_path, template, limit):
    tokenizer = tiny_tokenizer(template)
    whole = turns_of(prepared(tmp_path, [long_session()], tokenizer))
    data = prepared(tmp_path, [long_session()], tokenizer, max_length=limit, long="window")
    assert [turn.targets.tolist() for turn in turns_of(data)] == [turn.targets.tolist() for turn in whole]
    for turn, uncut in zip(turns_of(data), whole, strict=True):
        context, full = tokenizer.decode(turn.context), tokenizer.decode(uncut.context)
        assert turn.student.stop <= limit
        assert context.startswith(full[: full.index("The first request.") + 18])
        assert context[-70:] == full[-70:]
    segments = data.store.segments(0)
    assert len(segments) > 2
    assert all(segment.turns[-1].student.stop > limit - 110 for segment in segments)


def test_hints_never_move_a_cut(tmp_path):
    cuts = []
    for hint in ("Short.", "Very long. " * 200):
        data = prepared(tmp_path, [long_session(hint)], tiny_tokenizer(), max_length=700, long="window")
        cuts.append([turn.student.stop for turn in turns_of(data)])
    assert cuts[0] == cuts[1]


def test_a_turn_that_fits_no_window_is_counted(tmp_path):
    messages = [
        user("Go"),
        answer("a"),
        user("b"),
        answer("x y " * 999),
        user("c"),
        answer("d"),
        user("e"),
        answer("f"),
    ]
    data = prepared(tmp_path, [session("s", *messages)], tiny_tokenizer(), max_length=200, long="window")
    assert [tiny_tokenizer().decode(turn.targets[:1]) for turn in turns_of(data)] == ["a", "f"]
    assert data.report.turn_notes == {"past the length limit": 2}


def test_a_batch_pairs_masks_with_contexts(tmp_path):
    tokenizer = tiny_tokenizer()
    sessions = [session("s", user("Go"), answer("Bad.", **hinted("Mind.")), user("No"), answer("Good."))]
    (batch,) = prepared(tmp_path, sessions, tokenizer).train_dataloader()
    assert tokenizer.decode(batch.targets[batch.kl_mask]) == "Bad.<|im_end|>"
    assert tokenizer.decode(batch.targets[batch.ce_mask]) == "Good.<|im_end|>"
    corrected, imitated = batch.turns
    expected = tokenizer.decode(corrected.context).replace("Go", "Go\n\n<hint>\nMind.\n</hint>")
    assert tokenizer.decode(corrected.hinted_context) == expected
    assert imitated.hinted_context is None


@pytest.mark.parametrize("budget", [1, 150, 400, 10**6])
@pytest.mark.parametrize("as_tree", [True, False])
def test_micro_batches_keep_to_the_budget(tmp_path, budget, as_tree):
    data = prepared(tmp_path, random_sessions(0, 20), tiny_tokenizer("qwen3"), sessions_per_step=99, max_tokens=budget)
    (batch,) = data.train_dataloader()
    groups = batch.pack(as_tree=as_tree)
    assert sorted(id(turn) for group in groups for _, turns in group for turn in turns) == sorted(map(id, batch.turns))
    assert all(len(group) == 1 or len(micro_batch(group, as_tree).student) <= budget for group in groups)
    assert (len(groups) == 1) == (budget == 10**6)


def test_shared_tokens_are_computed_once(tmp_path):
    (batch,) = prepared(tmp_path, fixed_sessions()[:2], tiny_tokenizer()).train_dataloader()
    one, both = micro_batch(batch.segments[:1]), micro_batch(batch.segments)
    assert both.computed_tokens == one.computed_tokens
    assert both.unshared_tokens == 2 * one.unshared_tokens
    # The teacher starts at the first hint.
    teacher_text = tiny_tokenizer().decode(one.teacher.tokens[one.borrowed_from < 0])
    assert teacher_text.lstrip().startswith("<hint>")


@pytest.mark.parametrize("world_size", [2, 3, 50])
def test_ranks_share_a_step_without_overlap(tmp_path, world_size):
    (batch,) = prepared(tmp_path, random_sessions(0, 30), tiny_tokenizer(), sessions_per_step=99).train_dataloader()
    shares = [share_of_rank(batch.segments, rank, world_size) for rank in range(world_size)]
    assert sorted(name for share in shares for name, _ in share) == sorted(batch.session_ids)
    if world_size < 50:
        sizes = [len(micro_batch(share).student) for share in shares]
        assert max(sizes) < 1.5 * min(sizes)


@seeded
@given(st.lists(st.sampled_from([0, 0, 5]), min_size=1, max_size=40), st.integers(1, 6), st.integers(0, 9))
def test_every_step_has_ce_where_the_data_allows(ce_tokens, size, seed):
    ce_tokens, sessions = np.array(ce_tokens), np.arange(len(ce_tokens))
    batches = plan.deal(sessions, ce_tokens, size, seed, 0)
    assert sorted(np.concatenate(batches)) == sessions.tolist()
    assert {len(batch) for batch in batches[:-1]} <= {size}
    assert sum(ce_tokens[batch].any() for batch in batches) == min(len(batches), np.count_nonzero(ce_tokens))


def test_epochs_and_seeds_shuffle_differently():
    orders = [plan.deal(np.arange(20), np.ones(20), 20, *key)[0].tolist() for key in [(0, 0), (0, 0), (0, 1), (1, 0)]]
    assert orders[0] == orders[1]
    assert len(set(map(tuple, orders))) == 3


@seeded
@given(
    st.lists(st.tuples(st.sampled_from([None, *"abcd"]), st.integers(0, 1), st.integers(0, 1)), min_size=1),
    st.sampled_from([0.0, 0.2, 0.9]),
)
def test_a_split_keeps_groups_whole_and_something_to_train_on(rows, fraction):
    groups, ce_tokens, kl_tokens = (np.array(column) for column in zip(*rows, strict=True))
    train, val = plan.split(list(groups), ce_tokens, kl_tokens, fraction, 0)
    assert sorted([*train, *val]) == list(range(len(rows)))
    assert not (set(groups[train]) & set(groups[val])) - {None}
    assert ce_tokens[train].any() == ce_tokens.any()
    assert kl_tokens[train].any() == kl_tokens.any()
    assert fraction or not len(val)


def test_the_cache_is_reused_only_for_the_same_inputs(tmp_path, monkeypatch):
    calls, segments = [], SessionTokenizer.segments
    monkeypatch.setattr(SessionTokenizer, "segments", lambda *args: calls.append(1) or segments(*args))

    def tokenizes(text="Hi", tokenizer=None, **options):
        calls.clear()
        sessions = [session("s", user(text), answer("Yes."))]
        prepared(tmp_path, sessions, tokenizer or tiny_tokenizer(), cache_dir=tmp_path / "cache", **options)
        return bool(calls)

    assert tokenizes()
    assert not tokenizes(max_tokens=5, sessions_per_step=2, seed=3)
    assert tokenizes("Ho")
    assert tokenizes(tokenizer=tiny_tokenizer("qwen3"))
    assert tokenizes(tokenizer=tiny_tokenizer(special=("<|im_start|>", "Hi")))
    assert tokenizes(earlier_hints=False)
    assert tokenizes(max_length=999)
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0
