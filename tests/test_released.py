"""What a released version wrote, the current one opens. The released code is run from the repository's history."""

import shlex
import shutil
import subprocess
from functools import partial

import pytest
import torch

from rwx_lightning import curate as curate_command
from rwx_lightning import export as export_command
from rwx_lightning import review as review_command
from rwx_lightning import train as train_command
from rwx_lightning.run_folder import RunFolder
from tests.commands import in_process, lines, losses, program, refusal, weights
from tests.samples import FIXTURES, ROOT, answer, session, user, write
from tests.servers import ScriptedJudge, serving
from tests.tickets import update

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
    unflagged = session("unflagged", user("I am ines.varga@fastmail.fm"), *update("low", "Error: no"), answer("No."))
    write(tmp_path / "curated", [*lines(tmp_path / "curated/sessions.jsonl"), unflagged])
    options = [f"model.name={model_folder}", "data.path=curated/sessions.jsonl", "data.sessions_per_step=4"]
    options += ["+experiment=opsd", "logger=none", "checkpoint.every_steps=1", "checkpoint.keep=9", "run_dir=run"]
    said = program(tmp_path, "-m", "rwx_lightning.train", *options, path=released)
    printed = shlex.split(said.partition("resume it with: ")[2].splitlines()[0])[3:]
    run = RunFolder(tmp_path / "run")
    assert not (run.path / "format.txt").exists()
    whole = shutil.copytree(run.path, tmp_path / "whole")
    in_process(export_command, "run_dir=whole", "output=exported", "format=adapter")
    assert (tmp_path / "exported/adapter_model.safetensors").read_bytes() == (
        whole / "model/adapter_model.safetensors"
    ).read_bytes()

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


def test_a_judge_cache_and_a_review_project_open_whole(released, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, lines(FIXTURES.with_name("raw.jsonl"))[::9], "raw.jsonl")
    with serving(judge := ScriptedJudge()) as address:
        curating = ["input=raw.jsonl", "output=curated", "min_difficulty=1"]
        curating += ["judge=openai", f"judge.base_url={address}", "judge.model=first"]
        program(tmp_path, "-m", "rwx_lightning.curate", *curating, path=released)
        kept, asked = lines(tmp_path / "curated/sessions.jsonl"), len(judge.requests)
        opening = "action=open", "output=project", "serve=false"
        program(tmp_path, "-m", "rwx_lightning.review", *opening, "input=curated/sessions.jsonl", path=released)
        in_process(curate_command, *curating)
        assert len(judge.requests) == asked > 0
        (tmp_path / "curated/judge_cache/format.txt").write_text("9")
        assert "of format 9" in refusal(partial(in_process, curate_command), capsys, *curating)

    traces = (tmp_path / "project/traces.jsonl").read_bytes()
    in_process(review_command, *opening)
    assert (tmp_path / "project/traces.jsonl").read_bytes() == traces
    in_process(review_command, "action=collect", "input=project", "output=out", "keep_unedited=true")
    assert lines(tmp_path / "out/sessions.jsonl") == kept
    (tmp_path / "project/format.txt").write_text("9")
    assert "of format 9" in refusal(partial(in_process, review_command), capsys, *opening)


def test_a_later_run_or_checkpoint_is_refused(train, capsys):
    run = RunFolder(train("trainer.max_steps=1"))
    export = partial(in_process, export_command, "run_dir=run", "output=exported")
    saved = torch.load(run.checkpoint(1), weights_only=True)
    torch.save(saved | {"format": 9}, run.checkpoint(1))
    assert "checkpoint of format 9" in refusal(export, capsys)
    assert "checkpoint of format 9" in refusal(train, capsys, "trainer.max_steps=2")
    saved["run"]["config"]["peft"]["novelty"] = True
    torch.save(saved, run.checkpoint(1))
    assert "novelty" in refusal(export, capsys)
    (run.path / "format.txt").write_text("9")
    assert "run folder of format 9" in refusal(export, capsys)
    assert "run folder of format 9" in refusal(train, capsys)
