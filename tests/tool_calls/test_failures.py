"""Failed tool results are known by their text, and `error_pattern` overrides that."""

import json

import pytest

from rwx_lightning import InputError
from rwx_lightning.logs.reader import Reader
from rwx_lightning.settings.common import ReadSettings, validated
from rwx_lightning.tool_calls.failures import looks_failed
from tests.samples import PUBLIC_DATA, call, needs_public_data, result, session, user, write

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\nKeyError: 3'


@pytest.mark.parametrize(
    "text",
    [
        "Error: no such pier",
        "\n ERROR - no such pier",
        "error: pathspec 'x' did not match",
        "Error executing tool search: boom",
        "[Error] boom",
        "<tool_use_error>No such tool</tool_use_error>",
        "requests.exceptions.HTTPError: 404",
        "An error occurred while running the tool.",
        '{"error": "bad pier"}',
        '{"data": null, "error": {"code": 404}}',
        '{"error": true}',
        "{'error': 'bad pier'}",
        '{"content": [], "isError": true}',
        '{"status": "error", "message": "bad pier"}',
        TRACEBACK,
        f"Loading...\n{TRACEBACK}\n[exit code 1]",
        json.dumps({"stdout": "", "stderr": TRACEBACK}),
    ],
)
def test_ordinary_failures_are_recognised(text):
    assert looks_failed(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No error was found.",
        "Errors: 0",
        "Error rate: 0.2%",
        "Error: none",
        "error.log\nmain.py",
        "ErrorBoundary.tsx",
        *(json.dumps({"error": unset, "tide": 2}) for unset in (None, False, "", 0, {}, [], "none", {"code": 0})),
        '{"estimate": 4.1, "error": 0.3}',
        '{"jobs": [{"error": "disk full"}]}',
        "{'error': None}",
        f"09:00 start\n{TRACEBACK}\n" + "09:01 served a request\n" * 9,
        json.dumps({"title": "A bug report", "body": TRACEBACK}),
    ],
)
def test_other_results_are_not(text):
    assert not looks_failed(text)


def statuses(path, **settings):
    sessions = Reader(path, validated(ReadSettings, **settings))
    return [message.is_error for _, parsed in sessions for *_, message in parsed.results()]


def test_a_pattern_overrides_the_forms_also_for_the_next_command_and_proves_no_success(tmp_path):
    results = [result("Error: 1"), result("Nope"), result("fine"), result("Error: 2") | {"is_error": False}]
    path = write(
        tmp_path, [session("s", user("Go"), *(message for answered in results for message in (call("{}"), answered)))]
    )
    assert statuses(path) == [True, None, None, False]
    assert statuses(path, error_pattern={"default": None}) == [None, None, None, False]
    assert statuses(path, error_pattern="^Nope") == [None, True, None, False]
    ((_, line),) = Reader(path, ReadSettings(error_pattern="^Nope")).lines()
    path.write_bytes(line)
    assert statuses(path) == [None, True, None, False]


def test_a_files_name_is_never_taken_for_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "errors.YAML").write_text("search: ^Nope")
    assert ReadSettings(error_pattern="errors.YAML").error_pattern["search"].pattern == "^Nope"
    for name in ("absent.Yml", "conf/absent.json", "errors.txt", "errors.yam", "./errors"):
        with pytest.raises(InputError, match=f"error_pattern: .*{name}"):
            validated(ReadSettings, error_pattern=name)
    assert ReadSettings(error_pattern=r"no .*\.json").error_pattern["default"].search("no a.json")


@needs_public_data
def test_the_workloads_failures_are_found_without_their_marks():
    sessions = [
        message for _, message in Reader(PUBLIC_DATA / "workloads", ReadSettings(error_pattern={"default": None}))
    ]
    results = [message for parsed in sessions for *_, message in parsed.results()]
    assert [looks_failed(message.content or "") for message in results] == [
        bool(message.is_error) for message in results
    ]
    assert sum(bool(message.is_error) for message in results) == 107
