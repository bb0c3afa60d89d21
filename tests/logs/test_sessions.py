"""Reading a sessions file: its other spellings, and its bad lines."""

import json
import re
import runpy
from collections import Counter

import pytest

from rwx_lightning import InputError
from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.logs.reader import Reader
from rwx_lightning.routing.turns import trainable_sessions
from rwx_lightning.sessions.schema import MAX_MESSAGES
from tests.samples import FIXTURES, answer, call, fixed_sessions, hinted, result, session, user, write

GOOD = session("good", user("Hi"), answer("Yes."))


def read(path, default_outcome=None):
    return [parsed for _, parsed in trainable_sessions(Reader(path), default_outcome, Counter())]


def bare_call(arguments):
    return {"id": None, "type": "function", "function": {"name": "f", "arguments": arguments}}


def line(*messages, **fields):
    return json.dumps(session("bad", *messages) | fields).encode()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (line(user("secret"))[:-5], "not valid JSON"),
        (b'{"id": "\xff"}', "UTF-8"),
        (b"[1]", "not a JSON object"),
        (b'{"a":' * 10**5, "nested"),
        (line(user("secret"), outcome="secret"), "outcome: .*'success'"),
        (line(user("secret") | hinted()), r"messages\[0\]: `hint` is on a user message"),
        (line(user("Hi"), answer("secret", hint="Do.")), r"messages\[1\]: .*is_bad_turn"),
        (line(user("Hi"), answer("secret", weight=0.5)), r"messages\[1\].weight"),
        (line({"role": "secret"}), r"messages\[0\].role"),
        (line(user("Hi"), answer("No.", **hinted("secret" * 9999))), r"messages\[1\].hint: .*at most 20000"),
        (line(*[user("")] * (MAX_MESSAGES + 1)), "at most 20000"),
        (line(user("secret"), id="good"), "duplicate id 'good', first at .*:1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_without_quoting_it(tmp_path, bad, cause):
    path = tmp_path / "in.jsonl"
    path.write_bytes(json.dumps(GOOD).encode() + b"\n\n" + bad + b"\n")
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}:3: .*{cause}") as error:
        read(path)
    assert "secret" not in str(error.value)


def test_bom_crlf_and_blank_lines_change_nothing(tmp_path):
    clean, saved = write(tmp_path, fixed_sessions()), tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n \r\n").rstrip())
    assert read(saved) == read(clean)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        (answer("<think>\nWhy.\n</think>\n\nSo."), answer("So.", reasoning_content="Why.")),
        (answer("<think>\n\n</think>\n\nSo."), answer("So.")),
        (answer("Why.\n</think>\n\nSo."), answer("So.", reasoning_content="Why.")),
        (answer(None, refusal="No."), answer("No.", refusal="No.")),
        (answer("So.", reasoning="Why."), answer("So.", reasoning_content="Why.")),
        (answer([{"type": "text", "text": "S"}, {"type": "text", "text": "o."}]), answer("So.")),
        (answer("So.", role=" Assistant"), answer("So.")),
        (answer("So.", hint=" "), answer("So.")),
        (answer(None, function_call={"name": "f"}), answer(None, tool_calls=[bare_call("{}")])),
        (
            answer('Now.\n<tool_call>\n{"name": "f", "arguments": {"a": oops}}\n</tool_call>'),
            answer("Now.", tool_calls=[bare_call('{"a": oops}')]),
        ),
        (answer("Write <tool_call>x</tool_call>"), answer("Write <tool_call>x</tool_call>")),
        (result([{"type": "flight", "id": 1}]), result('[{"type": "flight", "id": 1}]')),
        (result({"ok": True}), result('{"ok": true}')),
        (call({"query": "é"}), call('{"query": "é"}')),
    ],
)
def test_other_spellings_read_the_same(written, canonical):
    assert normal_messages([written]) == [canonical]


def test_ids_are_made_and_unknown_fields_kept(tmp_path):
    (parsed,) = read(write(tmp_path, [{"messages": GOOD["messages"], "region": "eu"}]), "success")
    assert (parsed.id, parsed.outcome, parsed.region) == ("sessions.jsonl:1", "success", "eu")


@pytest.mark.parametrize(("name", "maker"), [("sessions.jsonl", "sessions"), ("raw.jsonl", "raw_sessions")])
def test_the_fixtures_are_what_their_script_writes(name, maker):
    made = runpy.run_path(str(FIXTURES.with_name("generate.py")))[maker]()
    stored = [json.loads(text) for text in FIXTURES.with_name(name).read_text().splitlines()]
    assert {row["id"]: row["messages"] for row in stored} == {name: row["messages"] for name, row in made.items()}
