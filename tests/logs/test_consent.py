"""An opt-out holds wherever a record carries it, and nowhere else."""

import json

import pytest

from rwx_lightning.logs.reader import Reader
from tests import log_samples
from tests.log_samples import exchange
from tests.samples import answer, call, result, session, user, write

OUT = {"opted_out": True}
HI, YES = user("Hi"), answer("Yes.")


def flags(folder, records):
    return [bool(parsed.opted_out) for _, parsed in Reader(write(folder, records))]


def generation(trace, **fields):
    return {"type": "GENERATION", "traceId": trace, "input": [user(trace)], "output": "Yes.", **fields}


def span(trace, **attributes):
    return {"traceId": trace, "attributes": attributes}


def chat_span(trace, **attributes):
    said = {"gen_ai.input.messages": json.dumps([user(trace)]), "gen_ai.output.messages": json.dumps([YES])}
    return span(trace, **said, **attributes)


@pytest.mark.parametrize("name", log_samples.FORMATS)
def test_on_any_one_record_of_any_format(tmp_path, name):
    records = log_samples.FORMATS[name]()
    records[-1] = records[-1] | {"metadata": json.dumps({"consent": {"opted_out": "yes"}})}
    assert flags(tmp_path, records) == [True]


@pytest.mark.parametrize(
    "records",
    [
        [session("s", HI, YES | OUT)],
        [session("s", HI | {"metadata": json.dumps(OUT)}, YES, opted_out=False)],
        [session("s", HI, YES, user={"settings": {"optedOut": 1}})],
        [HI | {"chat_id": 1} | OUT, YES | {"chat_id": 1, "opted_out": False}],
        [{"metadata": {"region": "eu"}, "request": json.dumps({"messages": [HI, YES], "metadata": OUT})}],
        [{"request": {"input": "Hi"}, "response": {"output": [YES], "metadata": OUT}}],
        [exchange([HI], YES, session_id="s") | OUT, exchange([HI, YES, HI], YES, session_id="s", opted_out=False)],
        [generation("t", metadata=json.dumps(OUT))],
        [{"id": "t", "tags": ["opted_out"], "observations": [generation("t")]}],
        [chat_span("t"), span("t", **{"app.user.opted_out": "true"})],
        [chat_span("t", **{"session.id": "s"}), span("other", **{"session.id": "s"}), span("other", **OUT)],
    ],
)
def test_in_other_places(tmp_path, records):
    assert flags(tmp_path, records) == [True]


def test_in_a_batch_it_holds_for_its_own_trace_alone(tmp_path):
    tool = {"type": "SPAN", "traceId": "a", "metadata": OUT}
    assert flags(tmp_path, [{"data": [generation("a"), tool, generation("b")]}]) == [True, False]
    listed = [{"key": "opted_out", "value": {"boolValue": True}}]
    spans = [chat_span("a"), chat_span("b"), {"traceId": "b", "attributes": listed}]
    assert flags(tmp_path, [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]) == [False, True]


def test_on_one_step_it_holds_for_the_whole_run(tmp_path):
    (record,) = log_samples.atif()
    record["subagent_trajectories"] = [{"trajectory_id": "sub", "steps": list(record["steps"])}]
    record["steps"][1] = record["steps"][1] | {"extra": OUT}
    assert flags(tmp_path, [record]) == [True, True]


@pytest.mark.parametrize(
    "records",
    [
        [session("s", user(json.dumps(OUT)), call(OUT), result(OUT), call(json.dumps(OUT)), result(json.dumps(OUT)))],
        [session("s", HI, answer([{"type": "tool_use", "id": "c", "name": "f", "input": OUT}]))],
        [session("s", HI, YES, metadata={"opted_out": "false", "note": "not opted_out"})],
        [{"input": [HI, {"type": "function_call_output", "call_id": "c", "output": OUT}]}],
        [generation("t"), {"type": "TOOL", "traceId": "t", "input": OUT, "output": OUT}],
        [chat_span("t"), span("t", **{"gen_ai.tool.call.result": json.dumps(OUT), "input.value": json.dumps(OUT)})],
    ],
)
def test_not_in_what_was_said(tmp_path, records):
    assert flags(tmp_path, records) == [False]


def test_message_rows_keep_their_user(tmp_path):
    ((_, parsed),) = Reader(write(tmp_path, [HI | {"chat_id": 1, "user_id": "u7"}, YES | {"chat_id": 1}]))
    assert parsed.user_id == "u7"
