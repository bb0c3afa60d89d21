"""`train` on several real processes: DDP, FSDP2, two nodes, sweeps, and a rank that fails."""

import shutil
import time

import psutil
import pytest
import torch

from rwx_lightning.distributed.sharded_checkpoints import read_whole
from rwx_lightning.run_folder import RunFolder
from tests.commands import finish, program, rows, start, weights
from tests.samples import tiny_model, tiny_tokenizer
from tests.servers import free_port

TRAIN = ["-m", "rwx_lightning.train", "trainer.accelerator=cpu", "logger=none"]
STEPS = ["trainer.max_steps=3", "optim=sgd", "optim.lr=0.1"]


def assert_same_run(ours, single):
    for our_row, row in zip(rows(ours), rows(single), strict=True):
        learning = [key for key in row if not key.startswith("perf/")]
        assert [our_row[key] for key in learning] == pytest.approx([row[key] for key in learning], rel=1e-4, abs=1e-5)
    torch.testing.assert_close(weights(ours), weights(single), rtol=1e-4, atol=2e-5)


def test_a_sweep_under_ddp_takes_the_steps_of_one_process(train, tmp_path, model_folder):
    sweep = ["loss.lambda=0,1", "trainer=ddp", "trainer.devices=2", f"model.name={model_folder}", "--multirun"]
    output = program(tmp_path, *TRAIN, *STEPS, *sweep)
    (folder,) = tmp_path.glob("outputs/*/*")
    assert output.count("Sessions:") == output.count("Model:") == 2
    assert output.count("Plots:") == 1
    for job in "01":
        assert_same_run(folder / job, train(*STEPS, f"loss.lambda={job}", run_dir=job))


@pytest.mark.parametrize(
    ("shape", "options", "rank_counts"),
    [
        ({"tie_word_embeddings": True}, ["peft=none", "teacher.weights=ema", "teacher.ema_decay=0.5"], [1, 2, 3]),
        # At seed 0 one weight's first gradient is zero but for rounding, and Adam takes a whole step along its sign.
        ({"model_type": "glm4_moe"}, ["peft=lora", "seed=1"], [2, 1, 3]),
    ],
)
def test_fsdp_resumes_on_another_number_of_ranks(train, tmp_path, shape, options, rank_counts):
    """One step on each number of ranks. One rank writes a file, and several write a folder."""
    tiny_model(**shape).bfloat16().save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    options = [*options, "model.name=base", "scheduler=constant", "optim.lr=1e-4", "trainer.val_check_interval=1"]
    for step, ranks in enumerate(rank_counts, start=1):
        sharded = [*options, "trainer=fsdp", f"trainer.devices={ranks}", f"trainer.max_steps={step}"]
        train(*sharded) if ranks == 1 else program(tmp_path, *TRAIN, *sharded, "run_dir=run")
    single = train(*options, "trainer.max_steps=3", run_dir="single")
    assert_same_run(tmp_path / "run", single)

    ours = read_whole(RunFolder(tmp_path / "run").checkpoint(3))
    theirs = torch.load(RunFolder(single).checkpoint(3), weights_only=True)
    assert ours["state_dict"].keys() == theirs["state_dict"].keys()
    assert ours["frozen_weights"] == theirs["frozen_weights"]
    moments = (saved["optimizer_states"][0]["state"] for saved in (ours, theirs))
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)


def test_two_nodes_under_torchrun(train, tmp_path, model_folder):
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    options = [*TRAIN, *STEPS, "trainer=fsdp", f"model.name={model_folder}", "data.cache_dir=cache"]
    nodes = []
    for node in range(2):
        nodes.append(start(tmp_path, "-m", "torch.distributed.run", *meeting, f"--node-rank={node}", *options))
    assert [finish(node).count("Model:") for node in nodes] == [1, 0]
    (run,) = tmp_path.glob("outputs/*/*")
    assert len(list(tmp_path.glob("cache/*/tokens.arrow"))) == 1
    assert_same_run(run, train(*STEPS))


def training_on_two_ranks(folder, model_folder):
    options = ["trainer=ddp", "trainer.devices=2", f"model.name={model_folder}", "run_dir=run"]
    process = start(folder, *TRAIN, *options, "trainer.max_steps=100000", "checkpoint.every_steps=100000")
    while not RunFolder(folder / "run").read_metrics():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    ranks = [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    return process, ranks


def test_sigterm_saves_and_a_dead_rank_ends_the_job(tmp_path, model_folder):
    process, _ = training_on_two_ranks(tmp_path, model_folder)
    process.terminate()
    step = int(finish(process, 143).partition("after step ")[2].partition(",")[0])
    assert RunFolder(tmp_path / "run").checkpoints() == [RunFolder(tmp_path / "run").checkpoint(step)]
    assert len(rows(tmp_path / "run")) == step

    shutil.rmtree(tmp_path / "run")
    process, ranks = training_on_two_ranks(tmp_path, model_folder)
    ranks[1].kill()
    assert "so the others were stopped" in finish(process, 1)


def test_ranks_end_with_their_command(tmp_path, model_folder):
    process, ranks = training_on_two_ranks(tmp_path, model_folder)
    process.kill()
    finish(process, -9)  # Returns only when the ranks have closed its pipes too.
    assert len(ranks) == 2


def test_a_mistake_that_every_rank_meets_is_one_message(tmp_path):
    errors = finish(start(tmp_path, *TRAIN, "trainer=fsdp", "trainer.devices=2", "model.name=./absent", fresh=True), 1)
    assert errors.count("Error: model.name") == 1
    assert "Traceback" not in errors
