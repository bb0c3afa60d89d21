"""Records that are easy to misread, and the turns of each that are safe to train."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from rwx_lightning.logs.reader import Reader
from rwx_lightning.routing.turns import trained_turns
from tests.log_samples import exchange
from tests.samples import SEARCH, answer, call, result, session, user, write

HI = user("Hi")
WRITTEN = '{"name": "search", "arguments": {"query": "tides"}}'
TAGGED = f"<tool_call>\n{WRITTEN}\n</tool_call>"
ARGUMENTS = '{"query": "tides"}'


@pytest.fixture
def read(tmp_path):
    """The one session that the records make, as a success."""

    def run(*records):
        ((_, parsed),) = Reader(write(tmp_path, records))
        parsed.outcome = "success"
        return parsed

    return run


def said(turn):
    return turn.content, [made.function.arguments for made in turn.tool_calls or []]


@pytest.mark.parametrize(
    "message",
    [
        answer([{"type": "text", "value": "Yes."}]),
        answer([{"type": "text", "text": {"value": "Yes.", "annotations": []}}]),
        answer([{"type": "text", "text": None}, {"type": "text", "text": "Yes."}]),
        {"role": "assistant", "text": "Yes."},
        json.dumps(answer("Yes.")),
    ],
)
def test_text_is_found_under_its_other_keys(read, message):
    parsed = read(session("s", HI, message))
    assert (parsed.messages[1].content, list(trained_turns(parsed))) == ("Yes.", [1])


@pytest.mark.parametrize("part", [{"type": "text"}, {"type": "text", "body": "Hi"}])
def test_a_text_part_with_no_text_ends_the_training(read, part):
    assert not trained_turns(read(session("s", user([part]), answer("Yes."))))
    assert not trained_turns(read(session("s", HI, answer([part]))))


@pytest.mark.parametrize(
    ("key", "masking", "training"),
    [
        ("loss", False, True),
        ("loss_mask", [0, 0], [0, 1]),
        ("step_loss_mask", 0, 1),
        ("loss_weight", 0.0, 0.5),
        ("train", "false", None),
        ("masked", True, False),
        ("mask", True, False),
        ("mask", 0, 1),
        ("train_detail", [{"train": True}, {"train": False}], [{"train": True}]),
    ],
)
def test_another_trainers_mask_makes_a_turn_context(read, key, masking, training):
    parsed = read(session("s", HI, answer("No.") | {key: masking}, HI, answer("Yes.") | {key: training}))
    assert list(trained_turns(parsed)) == [3]


def test_a_turn_masked_as_history_is_trained_from_its_own_request(read):
    later = exchange([HI, answer("One.", loss=False), HI], answer("Two."), session_id="s")
    parsed = read(exchange([HI], answer("One."), session_id="s"), later)
    assert list(trained_turns(read(json.loads(parsed.line())))) == [1, 3]


def endings(reason):
    """A reply that ended for this reason, as each API logs it."""
    turn = answer("The tide")
    spoken = {"gen_ai.input.messages": [HI], "gen_ai.output.messages": [answer("The tide")]}
    return [
        {"request": {"messages": [HI]}, "response": {"choices": [{"message": turn, "finish_reason": reason}]}},
        {"request": {"messages": [HI]}, "response": turn | {"stop_reason": reason}},
        {"request": {"input": "Hi"}, "response": {"output": [turn], "status": reason}},
        {"request": {"messages": [HI]}, "response": "The tide", "finish_reason": reason},
        {"traceId": "t", "attributes": spoken | {"gen_ai.response.finish_reasons": [reason]}},
        {"traceId": "t", "attributes": spoken | {"gen_ai.response.finish_reasons": reason}},
        {"type": "GENERATION", "traceId": "t", "input": [HI], "output": turn | {"finishReason": reason}},
        session("s", HI, turn | {"response_metadata": {"finish_reason": reason}}),
    ]


@pytest.mark.parametrize("reason", ["stop", "STOP", "end_turn", "tool-calls", "eos_token", "completed", None])
def test_a_turn_that_ended_normally_is_trained(read, reason):
    assert all(trained_turns(read(record)) for record in endings(reason))


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "refusal", "pause_turn", "cancelled", "a reason yet to be invented"])
def test_no_other_turn_is(read, reason):
    assert not any(trained_turns(read(record)) for record in endings(reason))


def test_a_failed_span_and_an_unfinished_call_are_context(read):
    assert not trained_turns(read(endings(None)[4] | {"status": {"code": "STATUS_CODE_ERROR"}}))
    cut = {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a', "status": "incomplete"}
    assert not trained_turns(read({"request": {"input": "Hi"}, "response": {"output": [cut]}}))


def tool_sessions():
    """Each has keys that the other lacks, and an integer where the other has a float."""

    def tool_session(name, properties, arguments):
        schema = {"name": name, "parameters": {"type": "object", "properties": properties}}
        turn = call(arguments)
        turn["tool_calls"][0]["function"]["name"] = name
        return session(name, HI, turn, result("ok"), tools=[{"type": "function", "function": schema}])

    return [
        tool_session("moor", {"depth": {"type": "number"}, "pier": {"type": "string"}}, {"depth": 2.5, "pier": "A"}),
        tool_session("dive", {"depth": {"type": "integer"}, "air": {"type": "boolean"}}, {"depth": 9, "air": True}),
    ]


def test_a_trip_through_a_table_changes_nothing(tmp_path):
    def essence(path):
        return [(parsed.tools, [said(message) for message in parsed.messages]) for _, parsed in Reader(path)]

    records = tool_sessions()
    table = pyarrow.Table.from_struct_array(pyarrow.array(records))
    parquet.write_table(table, tmp_path / "structs.parquet")
    columns = {
        key: pyarrow.array([json.dumps(record[key]) for record in records], pyarrow.json_())
        for key in ("messages", "tools", "outcome")
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "json.parquet")
    padded = write(tmp_path, table.to_pylist(), "padded.jsonl")
    for path in (tmp_path / "structs.parquet", tmp_path / "json.parquet", padded):
        assert essence(path) == essence(write(tmp_path, records))


def test_a_null_that_the_model_wrote_stays(read):
    tool = {"name": "search", "strict": None, "parameters": {"properties": {"query": {"default": None}}}}
    parsed = read(session("s", HI, call({"query": None, "n": 2.0}), tools=[tool]))
    assert (parsed.tools[0]["function"], said(parsed.messages[1])) == (tool, (None, ['{"query": null, "n": 2.0}']))


def test_a_null_in_a_built_in_tool_is_no_sign_of_a_table(read):
    tool = {"type": "tool_search", "parameters": {"limit": None}}
    parsed = read(session("s", HI, call({"query": None}), tools=[tool]))
    assert said(parsed.messages[1]) == (None, ['{"query": null}'])


def test_a_previous_response_id_of_the_wrong_type_is_a_missing_history(tmp_path):
    def sessions(previous):
        request = {"input": "Tides?", "previous_response_id": previous}
        reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "High."}]}
        path = write(tmp_path, [{"request": request, "response": {"id": "r2", "output": [reply]}}])
        return [parsed for _, parsed in Reader(path)]

    assert sessions(["r1"]) == sessions("r1")


@pytest.mark.parametrize("arguments", ["null", " null ", "", None])
def test_no_arguments_are_an_empty_object(read, arguments):
    assert said(read(session("s", HI, call(arguments))).messages[1]) == (None, ["{}"])


@pytest.mark.parametrize(
    ("role", "value", "expected"),
    [
        ("function_call", f"Two {{things}}.\n{WRITTEN}\n{WRITTEN}", ("Two {things}.", [ARGUMENTS] * 2)),
        ("function_call", f"Here:\n```json\n[{WRITTEN}]\n```\nWait.", ("Here:\nWait.", [ARGUMENTS])),
        ("function_call", f"<think>{WRITTEN}</think>Now. {WRITTEN}", ("Now.", [ARGUMENTS])),
        ("function_call", 'Now. {"name": "search", "arguments": {"a": oops}}', ("Now.", ['{"a": oops}'])),
        ("function_call", '{"name": "search", "arguments": {"a": "</think>"}}', (None, ['{"a": "</think>"}'])),
        (
            "gpt",
            f"First.\n{TAGGED}\nThen.\n{TAGGED}\nDo wait a moment.",
            ("First.\nThen.\nDo wait a moment.", [ARGUMENTS] * 2),
        ),
        ("gpt", f"<tool_call>{WRITTEN}", (None, [ARGUMENTS])),
    ],
)
def test_calls_among_words(read, role, value, expected):
    turns = [("human", "Hi"), (role, value), ("observation", "found")]
    parsed = read({"conversations": [{"from": speaker, "value": text} for speaker, text in turns]})
    assert (said(parsed.messages[1]), list(trained_turns(parsed))) == (expected, [1])


@pytest.mark.parametrize(("role", "value"), [("function_call", "search for tides"), ("gpt", "<tool_call>search(")])
def test_a_call_that_cannot_be_made_out_is_context(read, role, value):
    turns = [("human", "Hi"), (role, value), ("observation", "found")]
    parsed = read({"conversations": [{"from": speaker, "value": text} for speaker, text in turns]})
    assert (said(parsed.messages[1]), trained_turns(parsed)) == ((value, []), {})


@pytest.mark.parametrize(
    "text",
    [
        "Use text.split('</think>')[-1].",
        "Match (.*?)</think>(.*) in it.",
        "The output ends with:\n```\n</think>\n```\nStrip that.",
        "</think> is the closing tag.",
        "The tag is </think>\nand it ends the block.",
        f"Write it so:\n```\n{TAGGED}\n```\nThe server parses that.",
        f"A call such as <tool_call>{WRITTEN}</tool_call> is parsed by the server.",
    ],
)
def test_an_answer_that_talks_of_a_tag_is_whole(read, text):
    assert said(read(session("s", HI, answer(text))).messages[1]) == (text, [])


@pytest.mark.parametrize(
    ("text", "thought"),
    [
        ("Why.</think>So.", "Why."),
        ("why</think>So.", "why"),
        ("<think>why </think>So.", "why "),
        ("<think>Cut at `</think>` then.\n</think>\n\nSo.", "Cut at `</think>` then."),
    ],
)
def test_thinking_ends_at_the_tag_that_closes_it(read, text, thought):
    turn = read(session("s", HI, answer(text))).messages[1]
    assert (turn.reasoning_content, turn.content) == (thought, "So.")


@pytest.mark.parametrize(
    "record",
    [
        session("s", {"role": "developer", "content": "", "functions": json.dumps([SEARCH["function"]])}, HI),
        {"messages": [HI], "optional_params": {"tools": [SEARCH]}},
        {"messages": [HI], "tools": [{"function_declarations": [SEARCH["function"]]}]},
        {"type": "GENERATION", "traceId": "t", "input": [HI], "modelParameters": {"tools": json.dumps([SEARCH])}},
    ],
)
def test_tools_are_found_in_other_places(read, record):
    assert read(record).tools == [SEARCH]


def test_a_gateways_end_user_is_the_user(read):
    assert read({"messages": [HI], "end_user": "", "metadata": {"user_api_key_end_user_id": "u7"}}).user_id == "u7"


def potato_trace(query, observation="found"):
    steps = [{"action": f"search(query='{query}')", "observation": observation}, {"action": "search(query='more')"}]
    return {"task": "Hi", "steps": steps, "final_answer": "Done."}


def test_of_potatos_sft_file_alone_only_the_first_turn_is_trained(read):
    parsed = read({"prompt": "Hi", "completion": potato_trace("tides")})
    assert (len(parsed.messages), list(trained_turns(parsed))) == (2, [1])
    assert not trained_turns(read({"prompt": "Hi", "completion": potato_trace("tides", "Error: no")}))


def test_the_fingerprint_covers_potatos_dpo_file(tmp_path):
    path = write(tmp_path, [{"prompt": "Hi", "completion": potato_trace("tides")}], "trajectory_sft.jsonl")
    fingerprints = {Reader(path).fingerprint()}
    for original in ("tids", "tdes"):
        pair = {"prompt": "Hi", "chosen": potato_trace("tides"), "rejected": potato_trace(original)}
        write(tmp_path, [pair], "trajectory_dpo.jsonl")
        fingerprints.add(Reader(path).fingerprint())
    assert len(fingerprints) == 3
