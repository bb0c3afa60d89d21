"""`convert`, over every format and container."""

import gzip
import json
import random
from functools import partial

import pyarrow
import pytest
from pyarrow import parquet

from rwx_lightning import convert as command
from rwx_lightning.logs import json_documents
from rwx_lightning.logs.reader import Reader
from tests import log_samples
from tests.commands import in_process, program, refusal, rows
from tests.log_samples import ANSWER, FORMATS, REQUEST, SYSTEM, exchange
from tests.samples import PUBLIC_DATA, SEARCH, answer, fixed_sessions, hinted, random_sessions, user, write


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Converts records or a path, and checks that converting the result changes nothing."""
    monkeypatch.chdir(tmp_path)

    def run(source, *overrides):
        path = write(tmp_path, source, "in.jsonl") if isinstance(source, list) else source
        in_process(command, f"input='{path}'", "output=out.jsonl", *overrides)
        in_process(command, "input=out.jsonl", "output=again.jsonl")
        assert (tmp_path / "again.jsonl").read_bytes() == (tmp_path / "out.jsonl").read_bytes()
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]

    return run


def read(folder, records):
    """As `convert` gives them, but with those that opted out."""
    return [json.loads(line) for _, line in Reader(write(folder, records)).lines()]


def essence(messages):
    """What is trained on, with each result's call by its place."""
    ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    return [
        (
            *(message.get(key) for key in ("role", "content", "reasoning_content", "weight")),
            [call["function"] for call in message.get("tool_calls", [])],
            message["role"] == "tool" and ids.index(message["tool_call_id"]),
        )
        for message in messages
    ]


def trained(sessions):
    turns = [message for found in sessions for message in found["messages"] if message["role"] == "assistant"]
    return sorted(turn["content"] for turn in turns if turn.get("weight") != 0)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_conversation(convert, name):
    (found,) = convert(FORMATS[name]())
    assert essence(found["messages"]) == essence(log_samples.MESSAGES)
    assert found["tools"] == [SEARCH]
    assert found["messages"][4]["is_error"]
    (unrecognised,) = convert(FORMATS[name](), "+error_pattern.default=null")
    is_recorded = name in ("anthropic", "tau_bench", "tau2_bench", "otel")
    assert unrecognised["messages"][4].get("is_error") == (is_recorded or None)
    assert found.get("outcome") == {"tau_bench": "success", "tau2_bench": "failure"}.get(name)
    assert found.get("group") == {"tau_bench": "3", "tau2_bench": "sea/3", "atif": "s"}.get(name)
    assert found.get("user_id") == ("u1" if name in ("otel", "langfuse") else None)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl.gz", "a.json.gz", "a.parquet", "array.jsonl"])
def test_every_container_gives_the_same_sessions(convert, tmp_path, name):
    records = [found | {"region": {"name": "é"}} for found in fixed_sessions()]
    text = "\n".join(map(json.dumps, records)) if ".jsonl." in name else json.dumps(records, indent=1)
    saved = ("\ufeff" + text.replace("\n", "\r\n")).encode()
    if name.endswith("parquet"):
        parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(records)), tmp_path / name)
    else:
        (tmp_path / name).write_bytes(gzip.compress(saved) if name.endswith("gz") else saved)
    assert convert(tmp_path / name) == convert(records)


def test_an_array_is_read_across_its_buffers(convert, tmp_path):
    records = [{"id": str(n), "messages": [user("é\\" * random.Random(n).randrange(10**5))]} for n in range(20)]
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert convert(tmp_path / "a.json") == records


@pytest.mark.parametrize("source", ["logs", "logs/**/*.jsonl"])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_requests_in_many_files_give_back_their_sessions(convert, tmp_path, source, seed):
    draw, records, expected = random.Random(seed), [], {}
    for found in random_sessions(seed):
        messages = [
            {k: v for k, v in m.items() if k not in ("weight", "hint", "is_bad_turn", "faulty_span")}
            for m in found["messages"]
        ]
        expected[found["id"]] = essence(messages)
        for index in (index for index, message in enumerate(messages) if message["role"] == "assistant"):
            history = [{k: v for k, v in m.items() if k != "reasoning_content"} for m in messages[:index]]
            time = draw.choice([1.7e9 + index, f"2023-11-14T23:{13 + (20 + index) // 60}:{(20 + index) % 60:02}+01:00"])
            records += [exchange(history, messages[index], session_id=found["id"], timestamp=time)] * draw.choice(
                [1, 2]
            )
    draw.shuffle(records)
    for number in range(3):
        (tmp_path / f"logs/{number}").mkdir(parents=True)
        write(tmp_path / f"logs/{number}", records[number::3])
    assert {found["id"]: essence(found["messages"]) for found in convert(source)} == expected


def test_a_changed_context_splits_and_no_turn_is_trained_twice(tmp_path):
    one, two, prompt = answer("One."), answer("Two."), {"role": "system", "content": "You are a helper."}
    calls = [
        ([SYSTEM, REQUEST], one),
        ([prompt, user("A sub-task")], answer("Sub.")),
        ([SYSTEM, REQUEST, one, user("Wrong!")], two),
        ([SYSTEM, REQUEST, one, user("Wrong!")], answer("Regenerated.")),
        ([SYSTEM, user("A summary"), two, user("More")], answer("Three.")),
    ]
    records = [exchange(*call, session_id="s", user="u1") for call in calls]
    records[1]["opted_out"], records[-1]["outcome"] = True, "Success"
    found = read(tmp_path, records)
    assert [(part["id"], len(part["messages"])) for part in found] == [("s", 5), ("s#2", 3), ("s#3", 5), ("s#4", 5)]
    assert trained(found) == ["One.", "Regenerated.", "Sub.", "Three.", "Two."]
    assert {(p["group"], p["user_id"], p["outcome"], p["opted_out"]) for p in found} == {("s", "u1", "success", True)}


def test_a_handoff_and_back_trains_each_turn_once_with_its_flag(convert):
    said = [user("u1"), answer("a1"), user("u2"), answer("b2"), user("u3"), answer("a3")]
    records = [
        exchange([SYSTEM | {"content": agent}, *said[:n]], said[n], session_id="s", stars=n)
        for agent, n in zip("ABA", (1, 3, 5), strict=True)
    ]
    records[2]["request"]["messages"][4] = said[3] | hinted()
    first, second = found = convert(records)
    assert trained(found) == ["a1", "a3", "b2"]
    assert second["messages"][-1]["hint"] == hinted()["hint"]
    assert (first["messages"][2]["record"], first["stars"]) == ({"stars": 1}, 5)


def test_rollouts_that_open_alike_stay_apart(tmp_path):
    records = []
    for outcome, text in (("failure", "Wrong."), ("success", "Right.")):
        calls = ([REQUEST], answer("Well.")), ([REQUEST, answer("Well."), user("Go")], answer(text))
        records += [exchange(*call, outcome=outcome) for call in calls]
    records.append(exchange([REQUEST], answer("Mine."), opted_out=True))
    assert [(found.get("outcome"), trained([found]), "opted_out" in found) for found in read(tmp_path, records)] == [
        ("failure", ["Well.", "Wrong."], False),
        ("success", ["Right.", "Well."], False),
        (None, ["Mine."], True),
    ]


def generation(given, output):
    return {"type": "GENERATION", "traceId": "t", "input": given, "output": output}


HI, YES, ANY, NO = user("Hi"), answer("Yes."), user("Any?"), answer("No.")
ITEM = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"conversation": "c", "input": [q], "output": [a]} for q, a in ((HI, YES), (ANY, NO))], ["Hi|Yes.|Any?|No."]),
        ([[HI, YES], [ANY, NO]], ["Hi|Yes.", "Any?|No."]),
        ([m | {"chat_id": n % 2} for n, m in enumerate([HI, ANY, YES, NO])], ["Hi|Yes.", "Any?|No."]),
        ([{"request": {"messages": [HI, YES, ANY][:n]}} for n in (1, 3)], ["Hi|Yes.|Any?"]),
        ([{"request": {"messages": [HI]}, "response": "Yes."}], ["Hi|Yes."]),
        ([{"messages": [HI, answer("{")], "response": {"content": "}", "stop_reason": "end_turn"}}], ["Hi|{}"]),
        ([generation([HI], ITEM)], ["Hi|f"]),
        ([generation([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}], "Yes.")], ["Hi|Yes."]),
        ([generation([HI], {"type": "refund", "content": 1})], ['Hi|{"type": "refund", "content": 1}']),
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

    assert ["|".join(map(said, found["messages"])) for found in convert(records)] == expected


def test_turns_without_their_whole_story_are_context(convert):
    cut = exchange([REQUEST], answer("Cut of"))
    cut["response"]["choices"][0]["finish_reason"] = "length"
    assert trained(convert([cut, log_samples.responses()[0]])) == []


def test_atif_splits_at_a_compaction_and_reads_sub_agents(convert):
    (record,), summary = log_samples.atif(), {"results": [{"content": "So far."}]}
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
    found = convert([record | {"subagent_trajectories": [{"trajectory_id": "sub", "steps": record["steps"][1:2]}]}])
    assert [part["id"] for part in found] == ["s", "s#2", "sub"]
    assert [message["role"] for message in found[1]["messages"]] == ["system", "user", "assistant", "assistant", "user"]
    assert trained(found) == ["High tide.", "Looking.", "ls"]


def test_a_file_of_bare_items_is_one_session(convert):
    (found,) = convert(
        [SYSTEM, REQUEST, *log_samples.responses()[1]["response"]["output"], *log_samples.RESULTS, ANSWER]
    )
    assert essence(found["messages"]) == essence(log_samples.MESSAGES)


def test_parts_that_are_not_text_are_kept_counted_and_end_the_training(convert, train, capsys):
    image, hidden = {"type": "image_url", "image_url": {"url": "u"}}, {"type": "redacted_thinking", "data": "d"}
    first = [user("Hi"), answer([hidden, {"type": "text", "text": "Yes."}])]
    records = [{"outcome": "success", "messages": [*first, user([image]), answer("A cat on a mat.")]}]
    (found,) = convert(records)
    assert [message.get("other_parts") for message in found["messages"]] == [None, [hidden], [image], None]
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
        (found,) = convert([{"messages": log_samples.MESSAGES}], setting, "tools=tools.json")
        assert [message.get("is_error") for message in found["messages"][3:5]] == statuses
        assert found["tools"] == [SEARCH]


def read_pairs(record, outcome="success"):
    yield {"outcome": outcome, "messages": [user(record["q"]), answer(record["a"])]}


def test_a_users_own_reader(convert):
    records, name = [{"q": "Hi", "a": "Yes."}], f"{__name__}.read_pairs"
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


@pytest.mark.skipif(not PUBLIC_DATA.exists(), reason="needs the public logs")
@pytest.mark.parametrize(
    ("source", "sessions", "results", "errors"),
    [
        ("api_exchanges", 3, 7, 0),
        ("harbor_atif", 2, 1, 0),
        ("langfuse", 9, 6, 0),
        ("openai_finetune*/*.jsonl", 96, 0, 0),
        ("otel_spans", 2, 1, 0),
        ("sharegpt_llamafactory", 300, 211, 0),
        ("tau2_bench", 60, 355, 1),
        ("tau_bench", 200, 1164, 73),
    ],
)
def test_real_logs(convert, source, sessions, results, errors):
    found = convert(PUBLIC_DATA / "logs" / source)
    statuses = [message.get("is_error") for one in found for message in one["messages"] if message["role"] == "tool"]
    assert (len(found), len(statuses), statuses.count(True)) == (sessions, results, errors)
    assert all(essence(one["messages"]) for one in found)
