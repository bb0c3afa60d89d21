"""`python -m rwx_lightning.train`, as a user runs it."""

import json
import shlex
import shutil
import time

import pytest
import torch
from lightning.pytorch.callbacks import Timer
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from rwx_lightning.files import locked_folder
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.tokenizing.template_choice import PACKAGED
from tests.commands import files, losses, program, refusal, rows
from tests.samples import (
    FIXTURES,
    PUBLIC_DATA,
    ROOT,
    SMOLLM2,
    answer,
    needs_public_data,
    session,
    tiny_model,
    user,
    write,
)

WORKLOADS = PUBLIC_DATA / "workloads"


@pytest.mark.parametrize(
    "overrides",
    [
        ["+experiment=opsd"],
        ["+experiment=opsd_post", "loss.divergence=jsd"],
        ["+experiment=rft", "peft=none", "optim=sgd", "scheduler=constant"],
        ["+experiment=kl_only", "trainer.precision=bf16-mixed", "model.activation_checkpointing=false"],
    ],
)
def test_a_run_fills_its_folder(train, model_folder, capsys, overrides):
    run = train(*overrides, "trainer.max_steps=3", "optim.lr=0.01")
    assert {path.name for path in run.iterdir()} - {".lock"} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "checkpoints", "model", "curves.html"),
        *("trained_sessions.txt", "format.txt"),
    }
    assert [row["step"] for row in rows(run)] == [1, 2, 3]
    assert {"train/ce_tokens", "train/kl_tokens", "perf/step_seconds", "val/mistake_logprob"} <= set(rows(run)[-1])
    assert all(row["train/lr"] > 0 for row in rows(run))
    output = capsys.readouterr().out
    assert "without the hint" in output
    assert "Next, " in output

    tokens = torch.tensor([[1, 2, 3]])
    trained, base = (AutoModelForCausalLM.from_pretrained(folder) for folder in (run / "model", model_folder))
    assert not torch.allclose(trained.float()(tokens).logits, base.float()(tokens).logits, atol=1e-4)
    assert {weight.dtype for weight in load_file(next(run.glob("model/*.safetensors"))).values()} == {torch.float32}
    tokenizer = AutoTokenizer.from_pretrained(run / "model")
    assert tokenizer.chat_template == PACKAGED.read_text()
    assert GenerationConfig.from_pretrained(run / "model").eos_token_id == tokenizer.encode("<|im_end|>")


def test_max_steps_lifts_the_epoch_limit(train):
    run = train("data.sessions_per_step=40", "trainer.max_steps=5", "data.val_fraction=0")
    assert [row["epoch"] for row in rows(run)] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("stopped_at", [1, 2, 3])
def test_the_printed_command_resumes_to_the_same_weights(train, capsys, stopped_at):
    options = ["data.sessions_per_step=12", "trainer.accumulate_grad_batches=3", "trainer.max_epochs=2"]
    whole = train(*options, "checkpoint.every_steps=1", "checkpoint.keep=9", run_dir="a run")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "resume it with" in line]
    expected, weights = losses(whole), load_file(whole / "model/adapter_model.safetensors")
    assert len(expected) == 4

    shutil.rmtree(whole / "model")
    for checkpoint in RunFolder(whole).checkpoints()[stopped_at:]:
        checkpoint.unlink()
    with (whole / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "cut')
    train(*shlex.split(line.partition("rwx_lightning.train")[2]), run_dir="ignored")
    assert losses(whole) == expected
    assert "before" in json.loads((whole / "summary.json").read_text())
    resumed = load_file(whole / "model/adapter_model.safetensors")
    assert all(torch.equal(resumed[name], weights[name]) for name in weights)


def test_running_a_finished_run_again_changes_nothing(train):
    run = train("trainer.max_steps=2")
    (run / "model/mine.txt").write_text("Mine.")
    before = files(run)
    train("trainer.max_steps=2")
    assert files(run) == before


def test_a_run_can_be_lengthened_but_not_shortened(train, capsys):
    train("trainer.max_steps=2")
    rates = [row["train/lr"] for row in rows(train("trainer.max_steps=4", "trainer.val_check_interval=100"))]
    assert rates[2:] == [row["train/lr"] for row in rows(train("trainer.max_steps=4", run_dir="whole"))][2:]
    assert "already taken 4 steps" in refusal(train, capsys, "trainer.max_steps=3")


def test_max_time_stops_at_the_end_of_a_step_and_starts_anew_on_resume(train, monkeypatch):
    monkeypatch.setattr(Timer, "start_time", lambda timer, stage: timer._start_time[stage] and time.monotonic() - 99)
    for steps in (1, 2):
        run = train("trainer.max_time=00:00:01:00", "trainer.accumulate_grad_batches=3")
        assert len(rows(run)) == len(RunFolder(run).checkpoints()) == steps


def test_damaged_files_are_named(train, model_folder, tmp_path, capsys):
    (checkpoint,) = RunFolder(train("trainer.max_steps=1")).checkpoints()
    shutil.copytree(model_folder, tmp_path / "cut")
    for path in (checkpoint, tmp_path / "cut/model.safetensors"):
        path.write_bytes(path.read_bytes()[:999])
    capsys.readouterr()
    assert f"{checkpoint} is damaged" in refusal(train, capsys)
    assert "model.name: cannot load" in refusal(train, capsys, "model.name=cut", "run_dir=other")
    assert "is an adapter" in refusal(train, capsys, "model.name=run/model", "run_dir=other")


BAD_INPUTS = [
    ("loss.lambda=-1", "loss.lambda"),
    ("loss.lambda=2", "loss.lambda: the run in"),
    ("+loss.lamda=2", "loss.lamda"),
    ("data.path=absent.jsonl", "data.path: cannot read"),
    ("data.path=cut.jsonl", "cut.jsonl:2: not valid JSON"),
    ("data.path=failed.jsonl", "no trainable turn (sessions: 1 nothing to learn)"),
    ("data.path=unlabelled.jsonl", "unlabelled.jsonl:1: the session has no `outcome`"),
    ("data.path=fewer.jsonl", "data.path (the tokenized sessions)"),
    ("data.val_fraction=1", "data.val_fraction"),
    ("model.chat_template=absent.jinja", "model.chat_template"),
    ("teacher.hint_format=nothing", "teacher.hint_format"),
    ("trainer.precision=bf16-true", "trainer.precision"),
    ("trainer.max_time=5", "DD:HH:MM:SS"),
    ("trainer.limit_val_batches=0.1", "limit_val_batches"),
    ("trainer.limit_train_batches=0", "trainer.limit_train_batches"),
    ("run_dir=cut.jsonl", "run_dir: cannot make"),
    ("run_dir=null", "run_dir"),
    ("+trainer.no_such_option=1", "no_such_option"),
]


def test_bad_input_gets_one_message_and_overwrites_nothing(train, tmp_path, capsys, subtests):
    lines = FIXTURES.read_text().splitlines(keepends=True)
    (tmp_path / "cut.jsonl").write_text(lines[0] + lines[1][:50])
    (tmp_path / "fewer.jsonl").write_text("".join(lines[1:]))
    write(tmp_path, [session("s", user("Hi"), answer("No."), outcome="failure")], "failed.jsonl")
    write(tmp_path, [{"messages": [user("Hi"), answer("No.")]}], "unlabelled.jsonl")
    before = files(train("trainer.max_steps=1", "trainer.limit_val_batches=0"))
    for override, named in BAD_INPUTS:
        with subtests.test(override):
            capsys.readouterr()
            assert named in refusal(train, capsys, override)
            assert files(tmp_path / "run") == before


@pytest.mark.parametrize("name", ["./no/such/folder", "empty"])
def test_an_unknown_model_is_named(train, tmp_path, capsys, name):
    (tmp_path / "empty").mkdir()
    assert refusal(train, capsys, f"model.name={name}").startswith("Error: model.name: cannot load")


def test_a_folder_that_holds_something_else_is_left_alone(train, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("mine")
    assert refusal(train, capsys).startswith("Error: run_dir")
    assert (tmp_path / "run/config.yaml").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(train, tmp_path, capsys):
    with locked_folder(tmp_path / "run", "run_dir"):
        assert "another run" in refusal(train, capsys)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(train, tmp_path, capsys):
    options = ["peft=none", "optim=sgd", "optim.lr=1e14", "trainer.gradient_clip_val=null", "checkpoint.every_steps=1"]
    assert "not finite" in refusal(train, capsys, *options)
    saved = torch.load(RunFolder(tmp_path / "run").checkpoints()[-1], weights_only=True)
    assert all(weight.isfinite().all() for weight in saved["state_dict"].values())
    assert not (tmp_path / "run/model").exists()


def test_a_wheel_trains_in_an_empty_folder_with_wandb_offline(tmp_path, model_folder):
    program(ROOT, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    (empty := tmp_path / "empty").mkdir()
    options = ["+experiment=opsd", f"model.name={model_folder}", "trainer.max_steps=2"]
    output = program(empty, "-m", "rwx_lightning.train", *options, path=tmp_path / "site", fresh=True)
    assert sum("W&B" in line for line in output.splitlines()) == 1

    (run,) = empty.glob("outputs/*/*")
    assert str(tmp_path / "site/rwx_lightning/data_fixtures") in (run / "config.yaml").read_text()
    (logged,) = run.glob("wandb/offline-run-*")
    summary = program(empty, "-m", "wandb", "leet", "summary", logged)
    assert "train/loss" in summary
    assert "val/mistake_logprob" in summary
    assert not any(b"recency" in content for content in files(run / "wandb").values())


def test_help_and_setting_errors_do_not_load_torch(tmp_path):
    script = "import runpy, sys\ntry: runpy.run_module('rwx_lightning.train', run_name='__main__')\n"
    script += "except SystemExit: print('torch' in sys.modules)"
    for argument in ("--help", "loss.lambda=-1"):
        assert program(tmp_path, "-c", script, argument).endswith("False\n")


@needs_public_data
@pytest.mark.parametrize("name", ["retail", "airline"])
def test_real_logs(train, tmp_path, name):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.save_pretrained(tmp_path / "small")
    tiny_model(vocab_size=len(tokenizer), max_position_embeddings=8192).save_pretrained(tmp_path / "small")
    options = ["data.sessions_per_step=2", "trainer.max_steps=1", "data.val_fraction=0", "privacy=pseudonymize"]
    (row,) = rows(train("model.name=small", f"data.path={WORKLOADS / name}.jsonl", *options))
    assert row["train/ce_tokens"] > 100
    assert row["perf/computation_saved"] > 0.1
