"""Sweeps, the curves, the W&B workspace, and the shipped configs."""

import json
import sys

import pytest
from hydra import compose, initialize_config_dir

from rwx_lightning import dashboard
from rwx_lightning.command import plain
from rwx_lightning.objectives.opsd.metrics import is_stalled
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.comparing import compare
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import TrainSettings
from tests.commands import in_process, losses, program, refusal, rows
from tests.samples import ROOT

TRAIN_CHOICES = sorted(path for path in ROOT.glob("conf/*/*.yaml") if path.parent.name not in ("judge", "executor"))


def test_a_sweep_is_matched_grouped_and_compared(train, tmp_path, capsys):
    sweep = train("loss.lambda=0,1", "trainer.max_steps=2", "logger=wandb", "--multirun")
    jobs = [sweep / "0", sweep / "1"]
    assert len({tuple(row["train/ce_tokens"] for row in rows(job)) for job in jobs}) == 1
    assert losses(jobs[0])[0] < losses(jobs[1])[0]

    table, page = capsys.readouterr().out.rpartition("after training")[2], (sweep / "sweep.html").read_text()
    for number, job in enumerate(jobs):
        assert f"loss.lambda={number}" in table
        assert f"{rows(job)[-1]['val/mistake_logprob']:.3f}" in table
        assert f"{rows(job)[-1]['val/mistake_logprob']:.3f}" in page
        logger = RunFolder(job).read_config()["logger"]
        assert (logger["name"], logger["group"]) == (f"loss.lambda={number}", f"{tmp_path.name}-run")
    assert page.count("<svg") > 10
    assert len({log.name.rpartition("-")[2] for log in sweep.glob("*/wandb/offline-run-*")}) == 2

    # Every panel of the workspace, and of the page, draws something that W&B was sent.
    (log,) = jobs[1].glob("wandb/offline-run-*")
    logged = json.loads(program(tmp_path, "-m", "wandb", "leet", "summary", log))
    curves = (jobs[1] / "curves.html").read_text()
    *sections, comparison = dashboard.workspace("team", "project", "name").sections
    for panel in (panel for section in sections for panel in section.panels):
        assert {panel.x, *panel.y} <= logged["summary"].keys()
        assert panel.title in curves
    assert {panel.y.name for panel in comparison.panels} <= logged["summary"].keys()
    assert {panel.x.name for panel in comparison.panels} == {"loss.lambda"}
    assert logged["config"]["loss"]["lambda"] == 1


def test_a_sweep_outlives_a_job_that_diverges(train, tmp_path, capsys):
    options = ["peft=none", "optim=sgd", "trainer.gradient_clip_val=null", "data.val_fraction=0", "trainer.max_steps=4"]
    assert "not finite" in refusal(train, capsys, *options, "optim.lr=1e14,0.01", "--multirun")
    assert (tmp_path / "run/1/model").exists()
    assert "failed" in (tmp_path / "run/sweep.html").read_text()


def test_the_dashboard_names_its_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb_workspaces.reports.v2", None)
    assert "pip install 'rwx-lightning[dashboard]'" in refusal(lambda: in_process(dashboard), capsys)


def test_the_dashboard_needs_a_key(capsys):
    assert "wandb login" in refusal(lambda: in_process(dashboard), capsys)


@pytest.mark.parametrize("path", TRAIN_CHOICES, ids=lambda path: f"{path.parent.name}={path.stem}")
def test_every_shipped_config_is_valid(path):
    group = "+experiment" if path.parent.name == "experiment" else path.parent.name
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        settings = validated(TrainSettings, **plain(compose("train", [f"{group}={path.stem}", "run_dir=run"])))
    assert "/" in settings.model.name


@pytest.mark.parametrize(
    ("effect", "logprob", "stalled"),
    [(-2.5, -1.0, False), (-0.1, -1.2, True), (0.4, -0.5, True), (-0.1, -3.9, False)],
    ids=["hint works", "teacher collapsed", "hint harms", "lesson learned"],
)
def test_a_stall_is_a_lost_effect_with_the_mistakes_still_there(effect, logprob, stalled):
    first = {"hint_effect": -3.0, "mistake_logprob": -1.0}
    assert is_stalled({"hint_effect": effect, "mistake_logprob": logprob}, first) == stalled


def test_jobs_that_all_failed_before_their_first_step_are_shown_as_failed(tmp_path, capsys):
    folder = RunFolder(tmp_path / "0")
    folder.path.mkdir()
    folder.failure.write_text("out of memory")
    compare(tmp_path, [folder])
    assert "failed" in capsys.readouterr().out
