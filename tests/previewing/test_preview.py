"""`preview`, in the terminal and in a real browser."""

import base64
import gzip
import json
import re
import shutil

import pytest

from rwx_lightning import preview as command
from tests.commands import in_process, refusal, rows
from tests.samples import answer, call, fixed_sessions, hinted, result, session, user, write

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
    assert output.startswith("Training would refuse this data.")
    assert "sessions.jsonl:1: the session has no `outcome`" in output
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


def opened(page, tmp_path):
    page.goto((tmp_path / "preview.html").as_uri())
    page.wait_for_selector("#tokens[data-session]")
    return page


def pane_after_search(page, wanted):
    page.fill("#search", wanted)
    page.wait_for_selector("#tokens[data-session]")
    return page.inner_text("#pane")


def test_it_opens_with_its_answer_and_the_command_to_run_next(preview, tmp_path):
    sessions = [*fixed_sessions(), session("stops", user("Hi"), answer("Yes."), outcome="incomplete")]
    lines = preview(sessions, "data.val_fraction=0", "html=page.html", "gpu_tflops=1").splitlines()
    verdict = "would learn from 7 of 8 sessions, with 9 imitated turns and 6 corrected turns. The rest: 1 dropped."
    assert verdict in lines[0]
    assert verdict in (tmp_path / "page.html").read_text()
    (next_step,) = (line for line in lines[:4] if line.startswith("Next"))
    assert next_step.endswith(f"train data.path={tmp_path}/sessions.jsonl model.name=unweighted data.val_fraction=0")


@pytest.mark.parametrize(
    ("experiment", "shown", "hidden", "sessions"),
    [("rft", "imitate", "correct|hint", 6), ("kl_only", "correct", "imitate", 4)],
)
def test_only_the_terms_of_the_experiment_are_shown(preview, experiment, shown, hidden, sessions):
    options = ["data.val_fraction=0", "html=null", "session=recovers"]
    both_terms = preview(fixed_sessions(), *options)
    output = preview(fixed_sessions(), *options, f"+experiment={experiment}")
    assert not re.search(rf"^ *({hidden})  ", output, re.MULTILINE)
    assert figures(output, shown) == figures(both_terms, shown)
    assert f"from {sessions} of 7 sessions" in output
    assert figures(output, "of those kept, with nothing to train") == [str(7 - sessions)]


def test_pairs_are_shown_with_both_sides(preview):
    rejected = [call('{"query": "x"}'), result("none"), answer("No idea.")]
    pairs = [
        {"id": "p", "prompt": [user("Hi")], "chosen": [answer("Hello.")], "rejected": rejected},
        {"id": "same", "prompt": "Hi", "chosen": "Yes.", "rejected": "Yes."},
    ]
    output = preview(pairs, "+experiment=dpo", "html=null")
    assert "from 1 of 2 pairs, with 1 chosen turn and 2 rejected turns" in output
    assert "chosen   Hello.<|im_end|>" in output
    assert "rejected No idea.<|im_end|>" in output
    assert figures(output, "dropped: whose chosen equals their rejected") == ["1"]
    assert figures(output, "context")[0] == "0"


def test_a_dropped_session_is_found_with_its_reason_and_never_with_its_text(preview, page, tmp_path):
    address = "ines.varga@fastmail.fm"
    secret = [user(f"Zhidden, write to {address}."), answer("Zhidden.")]
    harmless = [user("Zhidden?"), answer("Zhidden.")]
    sessions = [
        *(session(f"plain{number}", user("Hi"), answer(f"{number}.")) for number in range(3)),
        session("stops", *secret, outcome="incomplete"),
        session("private", *secret),
        session(address, *secret),
        session("leaves", *harmless, opted_out=True),
        session("chat-of-zuser", *harmless, opted_out=True, user_id="Zuser"),
        session("long", user("Zhidden " * 300), answer("Yes.")),
    ]
    write(tmp_path, sessions[:1], "again.jsonl")
    options = ["data.path=[sessions.jsonl,again.jsonl]", "data.max_length=200"]
    preview(sessions, *options, "html=null")
    output = preview(sessions, *options, "session=private")  # This one reads the cache.
    assert "Session private, at sessions.jsonl:5 (dropped: personal data: e-mail address)" in output

    source = (tmp_path / "preview.html").read_text()
    (block,) = re.findall('"block">(.*)</', source)
    runs = ["".join(pieces) for _, pieces in json.loads(gzip.decompress(base64.b64decode(block)))["runs"]]
    assert "2.<|im_end|>" in runs
    assert not re.search("Zhidden|varga|zuser", "".join([output, source, *runs]), re.IGNORECASE)
    reasons = {
        "stops": "incomplete",
        "leaves": "opted out",
        "long": "no turn within data.max_length",
        "sessions.jsonl:6": "personal data",
        "sessions.jsonl:8": "opted out",
        "again.jsonl:1": "already in an earlier source",
    }
    opened(page, tmp_path)
    for wanted, reason in reasons.items():
        assert f"dropped: {reason}" in pane_after_search(page, wanted)
    page.fill("#search", "")
    page.select_option("#tag", "dropped")
    assert page.locator("#list button").count() == 7


def test_cut_turns_are_shown_and_the_pane_follows_the_search_on_a_phone(preview, page, tmp_path):
    long = session("long", user("Hi"), answer("One."), user("More " * 200), answer("Two."), user("So?"), answer("3."))
    others = [session(name, user("Hi"), answer(f"I am {name}.")) for name in ("s10", "s1")]
    output = preview([long, *others], "data.max_length=200", "data.val_fraction=0")
    assert "data.max_length=200 cuts 2 turns; data.long=window trains them" in output
    assert "cut      Not trained, as it ends past data.max_length=200: Two." in output
    assert figures(output, "context")[0] == "0"

    page.set_viewport_size({"width": 360, "height": 740})
    opened(page, tmp_path)
    assert page.text_content("#name") == "long"
    assert "2 cut" in page.text_content("#facts")
    assert [text.rpartition(": ")[2] for text in page.locator(".cut").all_text_contents()] == ["Two.", "3."]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#tokens").bounding_box()["width"] > 300
    assert "I am s1." in pane_after_search(page, "s1")
    page.fill("#search", "nobody")
    assert page.text_content("#name") == "No session matches."
    assert page.text_content("#tokens") == ""
