"""A run that is killed, stopped or out of disk goes on to the same weights, and logs each step once."""

import json
import resource
import signal

import pytest
import torch

from rwx_lightning import train as train_command
from rwx_lightning.objectives.opsd.module import OPSDModule
from rwx_lightning.run_folder import RunFolder
from tests.commands import files, finish, in_process, losses, program, refusal, rows, start, weights

OPTIONS = ["trainer.max_steps=6", "checkpoint.every_steps=2", "teacher.weights=ema", "teacher.ema_decay=0.5"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, model_folder):
    """The run that nothing interrupted."""
    run = tmp_path_factory.mktemp("whole")
    options = [f"model.name={model_folder}", f"run_dir={run}", "logger=none", "trainer.accelerator=cpu"]
    in_process(train_command, *OPTIONS, *options)
    return run


def assert_as_if_uninterrupted(run, whole):
    assert [row["step"] for row in rows(run)] == [1, 2, 3, 4, 5, 6]
    assert losses(run) == losses(whole)
    torch.testing.assert_close(weights(run), weights(whole), rtol=0, atol=0)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-00000004.ckpt", "step-00000006.ckpt"]


def test_kill_9_in_the_middle_of_a_checkpoint(whole, tmp_path, model_folder):
    options = [*OPTIONS, f"model.name={model_folder}", "run_dir=run", "trainer.accelerator=cpu"]
    finish(start(tmp_path, "-m", "tests.running.killed_while_saving", *options), -9)
    run = tmp_path / "run"
    assert len(rows(run)) == 4
    (first_log,) = run.glob("wandb/offline-run-*")
    assert "step-00000002.ckpt" in program(tmp_path, "-m", "rwx_lightning.train", *options)
    assert_as_if_uninterrupted(run, whole)

    (log,) = run.glob("wandb/offline-run-*")
    assert log.name.rpartition("-")[2] == first_log.name.rpartition("-")[2]
    history = program(tmp_path, "-m", "wandb", "leet", "history", log, "--keys", "train/loss")
    assert [row["train/loss"] for row in json.loads(history)["rows"]] == losses(run)


def test_sigterm_saves_at_the_end_of_the_step(train, whole, tmp_path, capsys, monkeypatch):
    step = OPSDModule.training_step

    def terminated_in_step_3(module, *arguments):
        if module.global_step == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(module, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):  # noqa: PT012
        patch.setattr(OPSDModule, "training_step", terminated_in_step_3)
        train(*OPTIONS)
    assert "after step 3, which is saved" in capsys.readouterr().err
    assert RunFolder(tmp_path / "run").checkpoint(3).exists()
    assert_as_if_uninterrupted(train(*OPTIONS), whole)


def test_a_full_disk_leaves_the_last_checkpoint(train, whole, tmp_path, capsys):
    run = train(*OPTIONS)
    RunFolder(run).checkpoint(6).unlink()
    before, limits = files(run / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    capsys.readouterr()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        assert "is the disk full" in refusal(train, capsys, *OPTIONS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(run / "checkpoints") == before
    assert_as_if_uninterrupted(train(*OPTIONS), whole)


def test_resuming_twice_across_the_end_of_an_epoch(train):
    options = ["data.sessions_per_step=40", "trainer.max_epochs=3", "checkpoint.every_steps=1", "checkpoint.keep=9"]
    run = train(*options)
    expected = losses(run), weights(run)
    for stopped_at in (2, 3, 4, 6):
        for checkpoint in RunFolder(run).checkpoints()[stopped_at:]:
            checkpoint.unlink()
        assert losses(train(*options)) == expected[0]
        torch.testing.assert_close(weights(run), expected[1], rtol=0, atol=0)
