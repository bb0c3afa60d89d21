"""The plan of an epoch, and packing."""

from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwx_lightning.batching import plan
from rwx_lightning.batching.micro_batch import micro_batch
from rwx_lightning.batching.packing import share_of_rank
from rwx_lightning.tokenizing.paths import turns_in
from tests.harness import prepared
from tests.samples import (
    answer,
    fixed_sessions,
    hinted,
    random_sessions,
    session,
    tiny_tokenizer,
    user,
)

seeded = settings(derandomize=True, deadline=None, database=None)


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
    packed_turns = turns_in(chain.from_iterable(groups))
    assert sorted(map(id, packed_turns)) == sorted(map(id, batch.turns))
    assert all(len(group) == 1 or len(micro_batch(group, as_tree).student) <= budget for group in groups)
    assert (len(groups) == 1) == (budget == 10**6)


def test_shared_tokens_are_computed_once(tmp_path):
    (batch,) = prepared(tmp_path, fixed_sessions()[:2], tiny_tokenizer()).train_dataloader()
    first = micro_batch(batch.segments[:1])
    both = micro_batch(batch.segments)
    assert both.computed_tokens == first.computed_tokens
    assert both.unshared_tokens == 2 * first.unshared_tokens
    # The teacher starts at the first hint.
    teacher_text = tiny_tokenizer().decode(first.teacher.tokens[first.borrowed_from < 0])
    assert teacher_text.lstrip().startswith("<hint>")


@pytest.mark.parametrize("world_size", [2, 3, 50])
def test_ranks_share_a_step_without_overlap(tmp_path, world_size):
    (batch,) = prepared(tmp_path, random_sessions(0, 30), tiny_tokenizer(), sessions_per_step=99).train_dataloader()
    shares = [share_of_rank(batch.segments, rank, world_size) for rank in range(world_size)]
    assert sorted(segment.session_id for segment in chain.from_iterable(shares)) == sorted(batch.session_ids)
    if world_size < 50:
        sizes = [len(micro_batch(share).student) for share in shares]
        assert max(sizes) < 1.5 * min(sizes)


@seeded
@given(st.lists(st.sampled_from([0, 0, 5]), min_size=1, max_size=40), st.integers(1, 6), st.integers(0, 9))
def test_every_step_has_ce_where_the_data_allows(ce_tokens, size, seed):
    ce_tokens = np.array(ce_tokens)
    sessions = np.arange(len(ce_tokens))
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
