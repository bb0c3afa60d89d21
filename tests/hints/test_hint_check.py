"""A hint made by rule trains only if the hinted teacher writes an acceptable call."""

import pytest

from rwx_lightning import InputError
from tests.commands import files, rows
from tests.harness import fit, turns_of
from tests.samples import tiny_model, tiny_tokenizer, write
from tests.tickets import flagged_by_rule, scripted_teacher, ticket


def test_train_keeps_the_first_wording_that_passes(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "rwx_lightning")
    prompts, tokenizer = scripted_teacher(monkeypatch), tiny_tokenizer()
    sessions = [
        flagged_by_rule(ticket("second"), "Say urgent.", "Say high."),
        flagged_by_rule(ticket("none", request="Make it top."), "Say urgent."),
        flagged_by_rule(ticket("first listed", request="Make it hot."), 'Pick "low", "normal" or "high".'),
        flagged_by_rule(ticket("recovers", recovers=True), "Say low.", "Say high."),
        ticket("by a person", request="Make it vital.", hint="Say urgent."),
    ]
    path, data = write(tmp_path, sessions), {"cache_dir": tmp_path / "cache", "sessions_per_step": 1}
    steps, module = fit(tiny_model(lora=True), tokenizer, path, data=data)

    assert "2 of 4 hints passed" in caplog.text
    assert "picks a value by its place in the list (1)" in caplog.text
    assert all(prompt.endswith('"priority":') for prompt in prompts)
    shown = [tokenizer.decode(turn.hinted_context) for turn in turns_of(module.trainer.datamodule) if turn.teacher]
    assert [text.partition("<hint>")[2].split("\n")[1] for text in shown] == ["Say high.", "Say high.", "Say urgent."]
    assert sum(metrics["train/mistakes"] for metrics in steps.metrics) == 3

    prompts.clear()
    baseline, _ = fit(tiny_model(lora=True), tokenizer, path, {"kl_weight": 0.0}, data)
    assert len(baseline.metrics) == len(steps.metrics) == 5
    fit(tiny_model(lora=True), tokenizer, path, data=data)
    assert not prompts
    fit(tiny_model(), tokenizer, path, data=data)  # Another model.
    assert prompts
    assert b"urgent" not in b"".join(files(tmp_path / "cache/hint_verdicts").values())


def test_a_run_whose_hints_all_fail_says_that_it_is_plain_imitation(train, tmp_path, capsys):
    """The tiny model really writes, and writes no call."""
    path = write(tmp_path, [flagged_by_rule(ticket("s", recovers=True), "Say high.")])
    run = train(f"data.path={path}", "+experiment=opsd")
    said = capsys.readouterr().out
    assert "0 of 1 hints passed" in said
    assert "plain imitation" in said.partition("CE per imitated token")[2]
    assert "baseline" not in said
    assert "plain imitation" in (run / "model/README.md").read_text()
    assert {row["train/kl_tokens"] for row in rows(run)} == {0}
    with pytest.raises(InputError, match="no flagged turn with a hint"):
        fit(tiny_model(), tiny_tokenizer(), path, {"imitate": False})


def test_a_resumed_run_keeps_its_verdicts(train, tmp_path, monkeypatch):
    prompts = scripted_teacher(monkeypatch)
    path = write(tmp_path, [flagged_by_rule(ticket("s", recovers=True), "Say low.", "Say high.")])
    train(f"data.path={path}", "trainer.max_steps=1", "data.cache_dir=first")
    prompts.clear()
    run = train(f"data.path={path}", "trainer.max_steps=2", "data.cache_dir=second")
    assert not prompts
    assert [row["train/mistakes"] for row in rows(run)] == [1, 1]
