"""Two nodes of two ranks: context parallelism, sharding within nodes, and sharded checkpoints."""

import errno
import os
import signal
import sys
import tempfile
import time
from functools import partial
from unittest import mock

import pytest
import torch
from torch.distributed.checkpoint import FileSystemWriter

from rwx_lightning import ContextDDPStrategy, FSDP2Strategy, InputError
from rwx_lightning import train as train_command
from rwx_lightning.distributed.rank_processes import run_ranks
from rwx_lightning.distributed.sharding import local
from rwx_lightning.errors import RankError
from rwx_lightning.learning import chunks
from rwx_lightning.models import activations, token_tiles
from rwx_lightning.run_folder import RunFolder
from tests.commands import in_process, refusal
from tests.harness import POST_DATA, POST_LOSS, assert_exact, fit
from tests.pairs import assert_exact_pairs, random_pairs
from tests.rank_cases import CLEAN, FAILED
from tests.running.test_ranks import assert_same_run
from tests.samples import VOCABULARY, random_sessions, tiny_model, tiny_tokenizer, write
from tests.servers import free_port
from tests.tickets import flagged_by_rule, ticket

LAYOUT = {"devices": 2, "num_nodes": 2}


def on_four_ranks(job):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
    places = [{"RANK": str(rank), "LOCAL_RANK": str(rank % 2), "NODE_RANK": str(rank // 2)} for rank in range(4)]
    run_ranks(job, [shared | place for place in places])


def check(folder, strategy, sessions, model, loss=None, data=None, **trainer):
    """Returns the share of the weights that this rank holds."""
    model.gradient_checkpointing_enable({"use_reentrant": False})
    trainer |= LAYOUT | {"strategy": strategy}
    folder = tempfile.mkdtemp(dir=folder)
    _, module = assert_exact(model, tiny_tokenizer("qwen3"), sessions, folder, loss, data, trainer)
    return sum(local(weight).numel() for weight in module.parameters()) / sum(map(torch.numel, module.parameters()))


def compare_with_the_reference(folder):
    chunks._CPU_CHUNK = 7 * VOCABULARY
    activations._MAX_ROOM = 1  # So that these short passes are computed again in the backward, exchanges and all.
    exact = partial(check, folder)
    sessions = [FAILED, *random_sessions(1, 2)]
    ema = {"teacher": "ema", "ema_decay": 0.5}

    for strategy in (ContextDDPStrategy, FSDP2Strategy):
        # One group has no session. In the other, all the targets are on the second rank.
        exact(strategy(context_parallel=2), [CLEAN], tiny_model(lora=True))
        # A live teacher borrows keys. Four ranks share two key/value heads.
        exact(strategy(context_parallel=4), sessions, tiny_model(), POST_LOSS, POST_DATA)
        path = write(tempfile.mkdtemp(dir=folder), [CLEAN, FAILED, flagged_by_rule(ticket("by rule"), "Say high.")])
        trainer = LAYOUT | {"strategy": strategy(context_parallel=2)}
        steps, _ = fit(tiny_model(lora=True), tiny_tokenizer(), path, None, {"cache_dir": path.parent}, trainer)
        assert [metrics["train/mistakes"] for metrics in steps.metrics] == [1]

    # A frozen teacher's states are stored for the second epoch. Then sinks, windows, experts and an indexer.
    exact(ContextDDPStrategy(2), sessions, tiny_model(num_key_value_heads=1), max_epochs=2)
    exact(ContextDDPStrategy(2), sessions, tiny_model("gpt_oss"))
    assert exact(FSDP2Strategy(context_parallel=2), sessions, tiny_model("glm_moe_dsa")) == pytest.approx(
        0.25, abs=0.02
    )
    pairs, strategy = random_pairs(3), FSDP2Strategy(context_parallel=2)
    assert_exact_pairs(tiny_model(), pairs, tempfile.mkdtemp(dir=folder), strategy=strategy, **LAYOUT)

    # Two ranks have no session, and then the ranks have different numbers of micro-batches.
    assert exact(FSDP2Strategy(within_nodes=True), [CLEAN, FAILED], tiny_model()) == pytest.approx(0.5, abs=0.02)
    small_steps = {"max_tokens": 1, "sessions_per_step": 5}
    exact(FSDP2Strategy(within_nodes=True), random_sessions(2, 6), tiny_model(lora=True), None, small_steps)

    # Everything at once, with sessions beyond the budget.
    token_tiles.CPU_TILE = 16
    strategy = FSDP2Strategy(within_nodes=True, context_parallel=2)
    exact(strategy, sessions, tiny_model(tie_word_embeddings=True), ema, {"max_tokens": 1}, max_epochs=2)

    for model, size, reason in [
        (tiny_model("qwen3_5_text"), 2, r"recurrent layers \(Qwen3_5GatedDeltaNet\)"),
        (tiny_model("cohere"), 2, "cohere is not listed for trees"),
        (tiny_model(num_attention_heads=2), 4, "4 does not divide this model's 2 attention heads"),
        (tiny_model(), 3, "3 does not divide the number of ranks, 4"),
    ]:
        with pytest.raises(InputError, match=reason):
            exact(ContextDDPStrategy(size), [CLEAN], model)


def test_each_layout_takes_the_references_steps(tmp_path):
    on_four_ranks(partial(compare_with_the_reference, tmp_path))


def train_until_killed(folder, options):
    """The checkpoint of step 2 is held back until step 3 is done. A rank is killed while that of step 4 is written."""
    write_data = FileSystemWriter.write_data

    def held_back(writer, *arguments):
        while len(RunFolder(folder).read_metrics()) < 3:
            time.sleep(0.02)
        written = write_data(writer, *arguments)
        if "00004" in str(writer.path) and os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return written

    FileSystemWriter.write_data = held_back
    in_process(train_command, *options, f"run_dir={folder}", "trainer=hsdp", "trainer.context_parallel=2")


def resume_after_a_full_disk(folder, options):
    resume = partial(in_process, train_command, *options, f"run_dir={folder}", "trainer=hsdp", "trainer.max_steps=3")
    full_disk = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch.object(FileSystemWriter, "write_data", side_effect=full_disk),
        mock.patch.dict(os.environ),  # Lightning removes `WORLD_SIZE` at the end of a run.
        mock.patch.object(os, "_exit", sys.exit),
        pytest.raises(SystemExit, match="1"),
    ):
        resume()
    torch.distributed.barrier()
    assert [path.name for path in RunFolder(folder).checkpoint_folder.iterdir()] == ["step-00000002.ckpt"]
    resume()


def test_a_run_killed_in_mid_write_resumes_in_other_layouts(train, tmp_path, model_folder, capsys):
    options = [f"model.name={model_folder}", "logger=none", "trainer.accelerator=cpu", "peft=none", "optim.lr=1e-4"]
    options += ["trainer.max_steps=5", "scheduler=constant", "checkpoint.every_steps=2", "data.sessions_per_step=2"]
    options += ["data.val_fraction=0"]
    run = RunFolder(tmp_path / "run")
    with pytest.raises(RankError):
        on_four_ranks(partial(train_until_killed, run.path, options))
    names = sorted(path.name for path in run.checkpoint_folder.iterdir())
    assert names == [".step-00000004.ckpt.draft", "step-00000002.ckpt"]

    on_four_ranks(partial(resume_after_a_full_disk, run.path, options))

    shard = max(run.checkpoint(3).glob("*.distcp"), key=os.path.getsize)
    whole = shard.read_bytes()
    shard.write_bytes(whole[: len(whole) // 2])
    assert f"cannot read {run.checkpoint(3)}" in refusal(train, capsys, *options)
    shard.write_bytes(whole)

    assert_same_run(train(*options), train(*options, run_dir="single"))
    assert sorted(run.checkpoint_folder.iterdir()) == [run.checkpoint(4), run.checkpoint(5)]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
