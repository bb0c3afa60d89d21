"""Run by test_exactness.py as a program: Lightning starts a second copy of it, and both compare with the reference."""

import sys
import tempfile

import pytest
import torch

from rwx_lightning import FSDP2Strategy
from rwx_lightning.distributed.sharding import local
from rwx_lightning.learning import rehearsal
from tests.harness import POST_DATA, POST_LOSS, assert_exact, fit
from tests.pairs import assert_exact_pairs, random_pairs
from tests.samples import answer, hinted, random_sessions, session, tiny_model, tiny_tokenizer, user, write
from tests.tickets import flagged_by_rule, ticket

CLEAN = session("clean", user("Say hello"), answer("Hello there."))
FAILED = session("failed", user("Say goodbye"), answer("Hello there.", **hinted("Say bye.")), outcome="failure")


def check(sessions, lora=False, loss=None, data=None, model=None, **trainer):
    """Returns the (CE, KL) target counts of each rank's last batch."""
    folder = tempfile.mkdtemp(dir=sys.argv[1])
    trainer |= {"strategy": FSDP2Strategy() if sys.argv[2] == "fsdp" else "ddp", "devices": 2}
    model = tiny_model(lora=lora, **model or {})
    if lora:
        model.gradient_checkpointing_enable()
    steps, module = assert_exact(model, tiny_tokenizer("qwen3"), sessions, folder, loss, data, trainer)
    held = sum(local(weight).numel() for weight in module.parameters()) / sum(map(torch.numel, module.parameters()))
    assert held == pytest.approx(0.5 if sys.argv[2] == "fsdp" else 1, abs=0.02)
    batch, counts = steps.batches[-1][-1], [None, None]
    torch.distributed.all_gather_object(counts, (bool(batch.ce_mask.any()), bool(batch.kl_mask.any())))
    return sorted(counts)


def check_hints(model_type):
    """Only one rank has a hint to try. The random model fails it, which leaves the other rank's verdict too."""
    folder, strategy = tempfile.mkdtemp(dir=sys.argv[1]), FSDP2Strategy() if sys.argv[2] == "fsdp" else "ddp"
    path = write(folder, [CLEAN, FAILED, flagged_by_rule(ticket("by rule"), "Say high.")])
    trainer = {"strategy": strategy, "devices": 2}
    steps, _ = fit(tiny_model(model_type, True), tiny_tokenizer(), path, None, {"cache_dir": folder}, trainer)
    assert [metrics["train/mistakes"] for metrics in steps.metrics] == [1]


if __name__ == "__main__":
    # One rank has no flagged turn and the other no CE token; at lambda 0 that one has nothing to do.
    assert check([CLEAN, FAILED]) == [(False, True), (True, False)]
    assert check([CLEAN, FAILED], lora=True, loss={"kl_weight": 0.0}) == [(False, True), (True, False)]
    # One rank has no session.
    assert check([CLEAN]) == [(False, False), (True, False)]
    # The ranks have different numbers of micro-batches.
    check(random_sessions(1, 10), lora=True, data={"max_tokens": 1, "sessions_per_step": 5})
    for lora in (False, ["q_proj", "lm_head"]):
        check(random_sessions(3, 6), lora, model={"tie_word_embeddings": True}, max_epochs=2)
        check(random_sessions(3, 6), lora, POST_LOSS, POST_DATA, model={"tie_word_embeddings": True})
        check([CLEAN, FAILED, *random_sessions(4, 4)], lora, {"teacher": "ema", "ema_decay": 0.5})
    check(random_sessions(5, 4), model={"model_type": "gpt_oss"})
    # Some weights have no gradient. Then the ranks have different numbers of rows.
    check(random_sessions(5, 4), model={"model_type": "glm_moe_dsa"})
    check(random_sessions(6, 4), True, {"teacher": "frozen"}, model={"model_type": "cohere"})
    # Preference pairs: with a trained head, with uneven micro-batches, with a rank that has none, and in rows.
    for lora, model_type, count in ((False, "llama", 5), (True, "llama", 1), (True, "cohere", 4)):
        strategy = FSDP2Strategy() if sys.argv[2] == "fsdp" else "ddp"
        model, folder = tiny_model(model_type, lora), tempfile.mkdtemp(dir=sys.argv[1])
        assert_exact_pairs(
            model, random_pairs(count), folder, {"max_tokens": 1}, strategy=strategy, devices=2, max_epochs=2
        )
    for model_type in ("llama", "cohere"):
        check_hints(model_type)
    rehearsal.DEVICE_TYPES = ("cpu",)  # As on a GPU, where a backward precedes the first step.
    check(random_sessions(2, 11), data={"max_tokens": 1}, accumulate_grad_batches=3)
    print("all cases passed", flush=True)
    torch.distributed.barrier()
