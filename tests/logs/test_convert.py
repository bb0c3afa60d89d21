"""`convert`, over every format, with its settings and its errors."""

import json
from functools import partial

import pytest

from rwx_lightning.logs import json_documents
from tests import log_samples
from tests.commands import program, refusal, rows
from tests.log_samples import ANSWER, FORMATS, REQUEST, SYSTEM, exchange
from tests.logs.comparing import essence, trained
from tests.samples import PUBLIC_DATA, SEARCH, answer, fixed_sessions, needs_public_data, user, write


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_conversation(convert, name):
    (session,) = convert(FORMATS[name]())
    assert essence(session["messages"]) == essence(log_samples.MESSAGES)
    assert session["tools"] == [SEARCH]
    assert session["messages"][4]["is_error"]
    (unrecognised,) = convert(FORMATS[name](), "+error_pattern.default=null")
    is_recorded = name in ("anthropic", "tau_bench", "tau2_bench", "otel")
    assert unrecognised["messages"][4].get("is_error") == (is_recorded or None)
    assert session.get("outcome") == {"tau_bench": "success", "tau2_bench": "failure"}.get(name)
    assert session.get("group") == {"tau_bench": "3", "tau2_bench": "sea/3", "atif": "s"}.get(name)
    assert session.get("user_id") == ("u1" if name in ("otel", "langfuse") else None)


def generation(given, output):
    return {"type": "GENERATION", "traceId": "t", "input": given, "output": output}


HI, YES, ANY, NO = user("Hi"), answer("Yes."), user("Any?"), answer("No.")
ITEM = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (
            [
                {"conversation": "c", "input": [question], "output": [reply]}
                for question, reply in ((HI, YES), (ANY, NO))
            ],
            ["Hi|Yes.|Any?|No."],
        ),
        ([[HI, YES], [ANY, NO]], ["Hi|Yes.", "Any?|No."]),
        (
            [message | {"chat_id": number % 2} for number, message in enumerate([HI, ANY, YES, NO])],
            ["Hi|Yes.", "Any?|No."],
        ),
        ([{"request": {"messages": [HI, YES, ANY][:number]}} for number in (1, 3)], ["Hi|Yes.|Any?"]),
        ([{"request": {"messages": [HI]}, "response": "Yes."}], ["Hi|Yes."]),
        ([{"messages": [HI, answer("{")], "response": {"content": "}", "stop_reason": "end_turn"}}], ["Hi|{}"]),
        ([generation([HI], ITEM)], ["Hi|f"]),
        ([generation([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}], "Yes.")], ["Hi|Yes."]),
        (
            [generation({"messages": [HI], "response_format": "json"}, {"type": "refund", "content": 1})],
            ['Hi|{"type": "refund", "content": 1}'],
        ),
        ([{"messages": [HI, {"role": "function_call", "content": '{"name": "f"}'}], "tools": "[]"}], ["Hi|f"]),
        (
            [{"messages": [user([{"text": "row 1"}, {"text": "2"}]), answer("At </think> cut.")]}],
            ["row 1\n2|At </think> cut."],
        ),
    ],
)
def test_other_shapes(convert, records, expected):
    def said(message):
        return message["content"] or message["tool_calls"][0]["function"]["name"]

    assert ["|".join(map(said, session["messages"])) for session in convert(records)] == expected


def test_turns_without_their_whole_story_are_context(convert):
    cut = exchange([REQUEST], answer("Cut of"))
    cut["response"]["choices"][0]["finish_reason"] = "length"
    assert trained(convert([cut, log_samples.responses()[0]])) == []


def test_atif_splits_at_a_compaction_and_reads_sub_agents(convert):
    (record,) = log_samples.atif()
    summary = {"results": [{"content": "So far."}]}
    record["steps"] += [
        {
            "source": "system",
            "message": "",
            "observation": summary,
            "extra": {"context_management": {"boundary": "replace"}},
        },
        {"source": "agent", "message": "High tide.", "is_copied_context": True},
        {"source": "agent", "message": "ls", "observation": {"results": [{"content": "a.txt"}]}},
    ]
    parts = convert([record | {"subagent_trajectories": [{"trajectory_id": "sub", "steps": record["steps"][1:2]}]}])
    assert [part["id"] for part in parts] == ["s", "s#2", "sub"]
    assert [message["role"] for message in parts[1]["messages"]] == ["system", "user", "assistant", "assistant", "user"]
    assert trained(parts) == ["High tide.", "Looking.", "ls"]


def test_a_file_of_bare_items_is_one_session(convert):
    (session,) = convert(
        [SYSTEM, REQUEST, *log_samples.responses()[1]["response"]["output"], *log_samples.RESULTS, ANSWER]
    )
    assert essence(session["messages"]) == essence(log_samples.MESSAGES)


def test_parts_that_are_not_text_are_kept_counted_and_end_the_training(convert, train, capsys):
    image, hidden = {"type": "image_url", "image_url": {"url": "u"}}, {"type": "redacted_thinking", "data": "d"}
    first = [user("Hi"), answer([hidden, {"type": "text", "text": "Yes."}])]
    records = [{"outcome": "success", "messages": [*first, user([image]), answer("A cat on a mat.")]}]
    (session,) = convert(records)
    assert [message.get("other_parts") for message in session["messages"]] == [None, [hidden], [image], None]
    assert "trained on: image_url" in capsys.readouterr().out
    assert rows(train("data.path=in.jsonl"))[0]["train/ce_tokens"] == 4


def test_tools_and_error_patterns(convert, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([SEARCH["function"]]))
    (tmp_path / "errors.yaml").write_text("default: High\nsearch: down$")
    for setting, statuses in [
        ("error_pattern='^Error'", [None, True]),
        ("+error_pattern.search=High", [True, None]),
        ("+error_pattern.other=High", [None, True]),
        ("error_pattern=errors.yaml", [None, True]),
    ]:
        (session,) = convert([{"messages": log_samples.MESSAGES}], setting, "tools=tools.json")
        assert [message.get("is_error") for message in session["messages"][3:5]] == statuses
        assert session["tools"] == [SEARCH]


def read_pairs(record, outcome="success"):
    yield {"outcome": outcome, "messages": [user(record["q"]), answer(record["a"])]}


def test_a_users_own_reader(convert):
    records = [{"q": "Hi", "a": "Yes."}]
    name = f"{__name__}.read_pairs"
    assert trained(convert(records, f"format={name}")) == ["Yes."]
    assert convert(records, f"format={{_target_:{name},_partial_:true,outcome:failure}}")[0]["outcome"] == "failure"


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("a.jsonl", '{"messages": []}\n{"rows": 1}', "a.jsonl:2: the record has no `messages`"),
        ("a.jsonl", '{"messages": []}\n{"traj": [], "reward": 1}', "a.jsonl:2: the record does not follow"),
        ("a.json", '[\n{"messages": []},\n{"messages": [\n{"role" 1}]}]' + " " * 99, "a.json:4: not valid JSON"),
        ("a.json", '[\n{"messages": []},\n\n{"messages": [1]}]', "a.json:4: messages[0]: not an object"),
        ("a.json", '[{"messages": []}', "cut off"),
        ("a.json", "[" * 10**5, "nested over 200"),
        ("a.json", '[{"messages": "' + "x" * 2**22, "is over 2 MiB"),
        ("a.json", json.dumps([SEARCH]), "pass its file as `tools`"),
        ("a.jsonl", "\n", "holds no session"),
        ("a.jsonl.gz", "plain", "cannot read the file"),
        ("a.eval", "plain", "as a log of inspect_ai"),
        ("a.parquet", "plain", "cannot read the file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_named_and_leaves_the_output_as_it_was(
    convert, tmp_path, capsys, monkeypatch, name, text, named
):
    monkeypatch.setattr(json_documents, "MAX_DOCUMENT_CHARACTERS", 2**21)
    (tmp_path / name).write_text(text)
    (tmp_path / "out.jsonl").write_text("earlier")
    assert named in refusal(partial(convert, name), capsys)
    assert {path.name for path in tmp_path.iterdir()} == {name, "out.jsonl"}
    assert (tmp_path / "out.jsonl").read_text() == "earlier"


def test_bad_records_are_set_aside_on_request(convert, train, tmp_path):
    path = write(tmp_path, fixed_sessions()[:2])
    path.write_text("{cut\n" + path.read_text() + '{"messages": [{"role": "narrator"}]}')
    assert len(convert(path, "bad_records=bad.jsonl")) == 2
    train(f"data.path={path}", "data.bad_records=bad2.jsonl")
    for name in ("bad.jsonl", "bad2.jsonl"):
        first, second = map(json.loads, (tmp_path / name).read_text().splitlines())
        assert (first["where"], first["record"]) == (f"{path}:1", "{cut")
        assert second["reason"].startswith("messages[0].role")


def test_the_input_is_never_overwritten(convert, tmp_path, capsys):
    write(tmp_path, fixed_sessions(), "out.jsonl")
    assert "out.jsonl is an input too" in refusal(partial(convert, "out.jsonl"), capsys)


def test_train_reads_other_formats(train, tmp_path):
    path = write(tmp_path, log_samples.langfuse())
    options = f"data.path={path}", "data.default_outcome=success", "+error_pattern.default=null"
    assert rows(train(*options))[0]["train/ce_tokens"] > 20


def test_convert_loads_no_torch(tmp_path):
    script = "import runpy, sys; runpy.run_module('rwx_lightning.convert', run_name='__main__')"
    script += "; print('torch' in sys.modules)"
    assert program(tmp_path, "-c", script, f"input={write(tmp_path, log_samples.otel())}", "output=o").endswith(
        "False\n"
    )


@needs_public_data
@pytest.mark.parametrize(
    ("source", "count", "results", "errors"),
    [
        ("api_exchanges", 3, 7, 0),
        ("harbor_atif", 2, 1, 0),
        ("coding_agents", 4, 7, 2),
        ("inspect_ai", 4, 0, 0),
        ("langfuse", 8, 8, 0),
        ("openinference", 1, 0, 0),
        ("swe_agent", 1, 5, 0),
        ("openai_finetune*/*.jsonl", 96, 0, 0),
        ("otel_spans", 2, 1, 0),
        ("sharegpt_llamafactory", 300, 211, 0),
        ("tau2_bench", 60, 355, 1),
        ("tau_bench", 200, 1164, 73),
    ],
)
def test_real_logs(convert, source, count, results, errors):
    sessions = convert(PUBLIC_DATA / "logs" / source)
    statuses = [
        message.get("is_error") for session in sessions for message in session["messages"] if message["role"] == "tool"
    ]
    assert (len(sessions), len(statuses), statuses.count(True)) == (count, results, errors)
    assert all(essence(session["messages"]) for session in sessions)


@needs_public_data
def test_no_envelope_of_a_real_trace_becomes_a_reply(read):
    sessions = read(PUBLIC_DATA / "logs" / "langfuse")
    assert all(session["tools"] for session in sessions)
    for message in (message for session in sessions for message in session["messages"]):
        assert "other_parts" not in message
        assert message["role"] == "tool" or not (message["content"] or "").startswith(("{", "["))


def test_the_counts_say_what_the_log_lacks_and_files_supply_it(convert, tmp_path, capsys):
    records = [{"messages": log_samples.MESSAGES[1:]}]
    convert(records)
    shown = " ".join(capsys.readouterr().out.split())
    for count in ("sessions 1", "assistant turns 2", "tool calls 2", "tool results 2", "tool errors 1"):
        assert count in shown
    assert "2 of 2 tool calls have no schema" in shown
    assert "1 of 1 sessions have no system prompt" in shown

    (tmp_path / "tools.json").write_text(json.dumps([SEARCH]))
    (tmp_path / "prompt.md").write_text("Be brief.\n")
    own_prompt = {"messages": [SYSTEM | {"content": "Mine."}, HI]}
    supplied, own = convert([*records, own_prompt], "tools=tools.json", "system_prompt=prompt.md")
    assert essence(supplied["messages"]) == essence(log_samples.MESSAGES)
    assert [message["content"] for message in own["messages"]] == ["Mine.", "Hi"]
    assert "have no" not in capsys.readouterr().out
    assert "system_prompt: cannot read" in refusal(partial(convert, records, "system_prompt=absent.md"), capsys)


def test_an_unknown_call_is_set_aside_and_the_rest_is_read(convert, tmp_path, capsys):
    unknown = generation([ANY], {"reply": {"words": "No."}})
    assert trained(convert([{"data": [generation([HI], "Yes."), unknown]}], "bad_records=bad.jsonl")) == ["Yes."]
    assert "They are in" in capsys.readouterr().out
    assert json.loads((tmp_path / "bad.jsonl").read_text())["reason"] == "the output is in no known shape"
    assert "set aside (the output is in no known shape)" in refusal(partial(convert, [unknown]), capsys)
