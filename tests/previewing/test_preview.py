"""`preview`, in the terminal and in a real browser."""

import re
import shutil

import pytest

from rwx_lightning import preview as command
from tests.commands import in_process, refusal, rows
from tests.samples import answer, fixed_sessions, hinted, session, user, write

HOSTILE = '</script><img src="http://127.0.0.1:9/x">[bold]\x1b[2J 日本'


@pytest.fixture
def preview(tmp_path, model_folder, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "unweighted", ignore=shutil.ignore_patterns("*.safetensors"))

    def run(sessions, *overrides):
        in_process(command, f"data.path={write(tmp_path, sessions)}", "model.name=unweighted", *overrides)
        return capsys.readouterr().out

    return run


def figures(output, label):
    return re.search(rf"^  {label} +(.*?) *$", output, re.MULTILINE)[1].replace(",", "").split()


def test_the_counts_are_what_train_trains(preview, train, tmp_path):
    sessions = [*fixed_sessions(), session("out", user("Private"), answer("Yes."), opted_out=True)]
    options = ["data.val_fraction=0", "data.max_length=250", "trainer.max_epochs=1"]
    output = preview(sessions, *options)
    (step,) = rows(train("data.path=sessions.jsonl", *options))
    assert int(figures(output, "imitate")[1]) == step["train/ce_tokens"]
    assert list(map(int, figures(output, "correct"))) == [step["train/mistakes"], step["train/kl_tokens"]]
    assert figures(output, "KL share of the targets") == [f"{step['train/kl_share']:.1%}"]
    assert int(*figures(output, "tokens computed")) == step["perf/computed_tokens"]
    assert figures(output, "computation saved by sharing") == [f"{step['perf/computation_saved']:.0%}"]
    assert figures(output, "dropped: opted out") == ["1"]
    assert int(*figures(output, "turns past the length limit of 250")) > 0
    assert float(*figures(output, "GPU hours, estimated at 400 TFLOP/s")) > 0


def test_what_train_would_refuse_is_counted(preview, train, capsys):
    output = preview([{"messages": [user("Hi"), answer("Yes.")]}])
    assert figures(output, "dropped: no outcome") == ["1"]
    assert "sessions.jsonl:1: the session has no `outcome`" in refusal(train, capsys, "data.path=sessions.jsonl")


def test_lengths_are_held_against_the_logged_usage(preview):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 990}
    assert "times as long as the log says" in preview([session("s", user("Hi"), answer("Yes.", usage=usage))])


def test_any_session_can_be_found_and_its_text_stays_text(preview, page, tmp_path):
    sessions = [session(f"s{number}", user(f"Say {number}"), answer(f"{number}.")) for number in range(300)]
    sessions.append(session(HOSTILE, user(HOSTILE), answer("No.", **hinted(HOSTILE)), user("Again"), answer(HOSTILE)))
    output = preview(sessions)
    assert "\x1b" not in output
    assert "hint     </script>" in output
    assert "[bold]\\x1b[2J 日本" in output
    assert "imitate  299." in preview(sessions, "session=s299", "html=null")

    page.goto((tmp_path / "preview.html").as_uri())
    assert page.text_content("#tokens .hint") == HOSTILE
    assert page.text_content("#tokens .correct") == "No.<|im_end|>"
    assert page.text_content("#tokens .imitate") == HOSTILE + "<|im_end|>"
    assert page.locator("img").count() == 0
    page.fill("#search", "s299")
    page.click("#list button")
    assert page.text_content("[data-session=s299] .imitate") == "299.<|im_end|>"


def test_each_source_is_counted(preview, tmp_path):
    write(tmp_path, [session(f"s{n}", user(f"More {n}"), answer("Yes.")) for n in range(4)], "more.jsonl")
    write(tmp_path, [session("s0", user("Held"), answer("Yes."))], "val.jsonl")
    options = ["data.path=[sessions.jsonl,more.jsonl]", "data.weights=[1,2]", "data.val_path=val.jsonl"]
    output = preview([session("s0", user("Hi"), answer("Yes."))], *options, "data.sessions_per_step=1")
    assert figures(output, "more.jsonl") == ["4", "2", "0"]
    assert figures(output, "val.jsonl") == ["0", "0", "1"]
    assert figures(output, "steps") == ["3"]
    assert "What sessions.jsonl, more.jsonl would train" in (tmp_path / "preview.html").read_text()
