"""What a released version wrote, the current one opens. The released code is run from the repository's history."""

import shlex
import shutil
import subprocess

import pytest
import torch

from rwx_lightning import train as train_command
from rwx_lightning.running.folder import RunFolder
from tests.commands import in_process, lines, losses, program, refusal, weights
from tests.samples import FIXTURES, ROOT, write

VERSION_1 = "2c1d81f"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", VERSION_1], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder


def test_a_run_resumes_by_its_printed_command_with_the_objective_that_it_began_with(
    released, tmp_path, model_folder, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, lines(FIXTURES.with_name("raw.jsonl"))[:16], "raw.jsonl")
    program(tmp_path, "-m", "rwx_lightning.curate", "input=raw.jsonl", "output=curated", path=released)
    options = [f"model.name={model_folder}", "data.path=curated/sessions.jsonl", "data.sessions_per_step=4"]
    options += ["+experiment=opsd", "logger=none", "checkpoint.every_steps=1", "checkpoint.keep=9", "run_dir=run"]
    said = program(tmp_path, "-m", "rwx_lightning.train", *options, path=released)
    printed = shlex.split(said.partition("resume it with: ")[2].splitlines()[0])[3:]
    run = RunFolder(tmp_path / "run")
    assert not (run.path / "format.txt").exists()
    whole = shutil.copytree(run.path, tmp_path / "whole")

    for kept in (1, 2):  # The second time from a checkpoint of the current version.
        for later in run.checkpoints()[kept:]:
            later.unlink()
        shutil.rmtree(run.model)
        in_process(train_command, *printed)
        assert f"step-0000000{kept}.ckpt" in capsys.readouterr().out
        assert losses(run.path) == pytest.approx(losses(whole), rel=1e-5)
        torch.testing.assert_close(weights(run.path), weights(whole), rtol=1e-3, atol=1e-5)
    changed = refusal(lambda *more: in_process(train_command, *printed, *more), capsys, "teacher.weights=frozen")
    assert "teacher.weights: the run" in changed
