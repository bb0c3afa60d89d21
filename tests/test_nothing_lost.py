"""No command writes over its input, and none that fails or finds nothing replaces good output."""

from functools import partial

import pytest

from rwx_lightning import convert as convert_command
from rwx_lightning import curate as curate_command
from rwx_lightning import evaluate as evaluate_command
from rwx_lightning.files import new_file
from tests.commands import files, in_process, lines, refusal
from tests.samples import answer, session, user, write
from tests.servers import ScriptedJudge

FIRST, SECOND = (session(name, user(f"Say {name}."), answer(name)) for name in ("first", "second"))
COMMANDS = {"convert": convert_command, "curate": curate_command, "evaluate": evaluate_command}


@pytest.fixture(autouse=True)
def _logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    write(tmp_path / "logs", [FIRST])
    write(tmp_path / "logs", [SECOND], "results.json")


@pytest.mark.parametrize(
    "line",
    [
        "curate input=logs output=logs",
        "curate input=logs/*.jsonl output=logs",
        "curate input=logs/results.json output=logs",
        "curate input=logs output=new bad_records=logs/sessions.jsonl",
        "convert input=logs output=logs/sessions.jsonl",
        "convert input=logs/sessions.jsonl output=link.jsonl",
        "convert input=logs/results.json output=new.jsonl bad_records=logs/sessions.jsonl",
        "convert input=logs output=new.jsonl bad_records=./new.jsonl",
        "convert input=logs output=users.txt opt_out_list=users.txt",
        "evaluate task=tool_errors input=logs output=logs",
    ],
)
def test_no_command_writes_over_a_log(tmp_path, capsys, line):
    (tmp_path / "link.jsonl").symlink_to("logs/sessions.jsonl")
    (tmp_path / "users.txt").write_text("someone")
    before = files(tmp_path)
    name, *options = line.split()
    message = refusal(partial(in_process, COMMANDS[name]), capsys, *options)
    assert message.startswith(("Error: output:", "Error: bad_records:"))
    assert files(tmp_path) == before


def test_bad_records_may_be_set_aside_again_inside_the_input(tmp_path):
    (tmp_path / "logs/broken.jsonl").write_text("{oops\n")
    for _ in range(2):
        in_process(convert_command, "input=logs", "output=out.jsonl", "bad_records=logs/bad.jsonl")
        assert (len(lines(tmp_path / "out.jsonl")), len(lines(tmp_path / "logs/bad.jsonl"))) == (2, 1)


def test_convert_keeps_its_output_if_it_reads_nothing_or_another_run_is_writing(tmp_path, capsys):
    convert = partial(in_process, convert_command, "output=out.jsonl")
    output = tmp_path / "out.jsonl"
    with new_file(output, "output") as file:
        file.write(b"{}\n")
        assert "another run is using" in refusal(convert, capsys, "input=logs")
    (tmp_path / "broken.jsonl").write_text("{oops\n")
    assert "see bad.jsonl" in refusal(convert, capsys, "input=broken.jsonl", "bad_records=bad.jsonl")
    assert (lines(output), len(lines(tmp_path / "bad.jsonl"))) == ([{}], 1)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("answers", [0, 1])
def test_a_failing_judge_leaves_the_earlier_output(curate, tmp_path, capsys, answers):
    curate([FIRST, SECOND])
    before = files(tmp_path / "curated")
    good = ScriptedJudge()

    def judge(body, *rest):
        return good(body, *rest) if answers and "Say first" in str(body) else (500, {})

    run = partial(curate, [FIRST, SECOND], judge=judge)
    assert "is as it was" in refusal(run, capsys, "judge.retries=0", "min_difficulty=1")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"outcome": None}, "default_outcome"),
        ({"messages": [user("I am at ines.varga@fastmail.fm"), answer("Noted.")]}, "privacy=pseudonymize"),
        ({"outcome": "incomplete"}, "incomplete"),
    ],
)
def test_curate_that_keeps_nothing_fails_and_says_why(curate, tmp_path, capsys, change, key):
    assert key in refusal(partial(curate, [FIRST | change]), capsys)
    assert len(lines(tmp_path / "curated/dropped.jsonl")) == 1
    curate([FIRST])
    assert "is as it was" in refusal(partial(curate, [FIRST | change]), capsys)
    assert [row["id"] for row in lines(tmp_path / "curated/sessions.jsonl")] == ["first"]
