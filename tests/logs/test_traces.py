"""Each framework's message shapes, in each product that carries them."""

import json

import pytest

from tests.logs.comparing import outline
from tests.samples import SEARCH, answer, user

SCHEMA = SEARCH["function"]
QUERY = {"query": "tides"}
CALL = {"id": "c", "type": "function", "function": {"name": "search", "arguments": json.dumps(QUERY)}}
SYSTEM = {"role": "system", "content": "Be brief."}
ASKED = user("Tides?")
TURN = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "High."}
OUTLINE = ["system Be brief.", "user Tides?", 'assistant search{"query":"tides"}', "tool High.", "assistant At six."]


def exchanges(opening, turn, result, outputs, request=lambda messages: messages):
    return [(request(opening), outputs[0]), (request([*opening, turn, result]), outputs[1])]


def openai():
    outputs = [{"choices": [{"message": message}]} for message in (TURN, answer("At six."))]
    return exchanges([SYSTEM, ASKED], TURN, RESULT, outputs, lambda messages: {"messages": messages})


def anthropic():
    use = [{"type": "tool_use", "id": "c", "name": "search", "input": QUERY}]
    result = user([{"type": "tool_result", "tool_use_id": "c", "content": "High."}])
    outputs = [use, {"message": {"type": "message"} | answer([{"type": "text", "text": "At six."}])}]
    return exchanges([ASKED], answer(use), result, outputs, lambda said: {"system": "Be brief.", "messages": said})


def gemini():
    def request(contents):
        return {"contents": contents, "config": {"system_instruction": "Be brief."}}

    turn = {"role": "model", "parts": [{"text": None, "function_call": {"name": "search", "args": QUERY}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "search", "response": "High."}}]}
    outputs = [{"content": turn}, {"candidates": [{"content": {"parts": [{"text": "At six."}]}, "finish_reason": 1}]}]
    return exchanges([{"parts": [{"text": "Tides?"}]}], turn, result, outputs, request)


def langchain():
    def serialised(kind, **fields):
        return {"lc": 1, "type": "constructor", "id": ["langchain", f"{kind}Message"], "kwargs": fields}

    use = {"type": "tool_use", "id": "c", "name": "search", "input": QUERY}
    turn = serialised("AI", content=[use], tool_calls=[{"name": "search", "args": QUERY, "id": "c"}])
    opening = [serialised("System", content="Be brief."), {"type": "human", "data": {"content": "Tides?"}}]
    result = {"type": "tool", "content": "High.", "tool_call_id": "c"}
    outputs = [{"generations": [[{"message": turn}]]}, {"generations": [[{"text": "At six."}]]}]
    return exchanges(opening, turn, result, outputs, lambda messages: {"messages": [messages]})


def langgraph_js():
    turn = {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL]}}
    result = {"role": "search", "content": "High.", "additional_kwargs": {}}
    return exchanges([SYSTEM, ASKED], turn, result, [turn, answer("At six.")])


def vercel():
    call = {"toolCallId": "c", "toolName": "search", "input": QUERY}
    result = {"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "High."}}
    turn = answer([{"type": "tool-call"} | call])
    return exchanges([SYSTEM, ASKED], turn, {"role": "tool", "content": [result]}, [[call], "At six."])


def koog():
    calls = json.dumps([CALL])
    outputs = [[answer(calls)], [answer("At six.")]]
    return exchanges([SYSTEM, ASKED], {"role": "tool", "content": calls}, {"role": "tool", "content": "High."}, outputs)


def pydantic_ai():
    result = {"role": "tool", "id": "c", "content": "High.", "event.name": "gen_ai.tool.message"}
    outputs = [{"index": 0, "message": message} for message in (TURN, answer("At six."))]
    return exchanges([SYSTEM, ASKED], TURN, result, outputs)


def agno():
    def printed(message):
        fields = " ".join(f"{key}={value!r}" for key, value in message.items())
        return f"{fields} metrics=Metrics(content=1, timer=<Timer object at 0x1>) created_at=1"

    return [({"messages": list(map(printed, request["messages"]))}, output) for request, output in openai()]


def microsoft():
    """The server keeps the history, so the second request has only the result."""
    wrapped = json.dumps({"type": "function_result", "call_id": "c", "result": "High."})
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": wrapped}]}
    thought = {"type": "Microsoft.Extensions.AI.TextReasoningContent", "content": {"text": "", "protectedData": "x"}}
    turn = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", **CALL["function"]}, thought]}
    return [([SYSTEM, ASKED], [turn]), ([result], [answer("At six.")])]


def as_logged(value):
    return value if isinstance(value, str) else json.dumps(value)


def langfuse(given, output, time=0, **fields):
    logged = {"input": as_logged(given), "output": as_logged(output), "metadata": {"tools": [json.dumps(SCHEMA)]}}
    return {"type": "GENERATION", "traceId": "t", "startTime": time} | logged | fields


def span(attributes, time=0, **fields):
    return {"traceId": "t", "startTimeUnixNano": time, "attributes": attributes} | fields


def openinference(given, output, time=0):
    attributes = {"input.value": as_logged(given), "output.value": as_logged(output), "openinference.span.kind": "LLM"}
    return span(attributes | {"llm.tools.0.tool.json_schema": json.dumps(SEARCH)}, time)


def langsmith(given, output, time=0):
    run = {"id": f"r{time}", "trace_id": "t", "run_type": "llm", "start_time": time, "session_id": "project"}
    return run | {"inputs": given, "outputs": {"output": output}, "extra": {"invocation_params": {"tools": [SEARCH]}}}


@pytest.mark.parametrize("carrier", [langfuse, openinference, langsmith])
@pytest.mark.parametrize(
    "framework", [openai, anthropic, gemini, langchain, langgraph_js, vercel, koog, pydantic_ai, agno, microsoft]
)
def test_every_framework_is_read_from_every_carrier(read, set_aside, framework, carrier):
    records = [carrier(given, output, time) for time, (given, output) in enumerate(framework())]
    (session,) = read(records[::-1])
    assert outline(session) == OUTLINE
    assert session["messages"][3]["tool_call_id"] == session["messages"][2]["tool_calls"][0]["id"]
    assert session["tools"] == [SEARCH]
    assert session["id"] != "project"
    assert not set_aside


@pytest.mark.parametrize(
    ("given", "output", "reason"),
    [
        ([ASKED], {"type": "refund", "content": 1}, "the output is in no known shape"),
        ([ASKED], {"result": {"text": "At six."}}, "the output is in no known shape"),
        ([ASKED], {"choices": ["a", "b"]}, "the output is in no known shape"),
        ([ASKED], [{"kind": "invoke", "tool": "search"}], "the output is in no known shape"),
        ([ASKED], answer([{"toolUse": {"name": "search"}}]), "the output is in no known shape"),
        ([ASKED], {"role": "assistant", "blocks": ["At six."]}, "the output is in no known shape"),
        ([ASKED], answer(json.dumps(gemini()[1][1])), "the output is in no known shape"),
        ([ASKED], '{"choices": [{"message": {"con', "the output is broken JSON"),
        ([ASKED], "ChatCompletion(id='c', choices=[])", "the output was logged as a printed Python object"),
        ({"question": "Tides?"}, "At six.", "the input is in no known shape"),
        (["Tides?", 1], "At six.", "the input is in no known shape"),
        ([{"role": "narrator", "content": "Hi"}], "At six.", "a message has an unknown role"),
        ("user: Tides?\nassistant: None\ntool: High.", "At six.", "the prompt was logged as one text"),
        ({}, "At six.", "the input was not logged"),
    ],
)
def test_an_unknown_shape_never_becomes_a_message(read, set_aside, given, output, reason):
    assert read([langfuse(given, output)]) == []
    (given_reason,) = set_aside
    assert given_reason.startswith(reason)


@pytest.mark.parametrize("text", ["[1] is the source.", "{name} is a placeholder.", "42", '"Six", he said.'])
def test_prose_stays_a_reply(read, text):
    (session,) = read([langfuse("system: Be brief.\nuser: Tides?", text)])
    assert outline(session) == ["system Be brief.", "user Tides?", f"assistant {text}"]


def test_an_answer_in_json_is_read_from_a_message(read):
    (session,) = read([langfuse([ASKED], answer({"hour": 6}))])
    assert outline(session)[1] == 'assistant {"hour": 6}'


def test_an_answer_that_only_looks_like_parts_stays_text(read):
    form = json.dumps([{"type": "text", "label": "Port"}])
    (session,) = read([langfuse([ASKED], answer(form))])
    assert outline(session)[1] == f"assistant {form}"


def test_an_opt_out_on_a_call_that_is_not_read_still_holds(read):
    opted_out = {"metadata": {"opted_out": True}}
    request = {"messages": [ASKED]} | opted_out
    kept = langfuse([ASKED], "At six.", sessionId="s")
    for records in (
        [kept, langfuse(request, {"unknown": 1})],
        [{"id": "t", "input": request, "observations": [kept]}],
        [kept, {"call_type": "acompletion", "session_id": "s", "response": {}} | opted_out],
    ):
        (session,) = read(records)
        assert session["opted_out"]


def test_geminis_thoughts_media_endings_and_schemas(read):
    declaration = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"type": {"type": "STRING"}}}}
    request = {
        "contents": [{"role": "user", "parts": [{"text": "This?"}, {"inlineData": {"data": "x"}}, {"newKind": 1}]}],
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [declaration]}],
    }
    content = {"parts": [{"text": "Hm.", "thought": True}, {"text": "A ca"}]}
    (session,) = read([{"request": request, "response": {"candidates": [{"content": content, "finishReason": 2}]}}])
    assert outline(session) == ["system Be brief.", "user This? [inline_data] [unknown]", "assistant~ <Hm.> A ca"]
    parameters = session["tools"][0]["function"]["parameters"]
    assert parameters == {"type": "object", "properties": {"type": {"type": "string"}}}


def test_koogs_parallel_calls_are_one_turn_and_are_trained_once(read):
    calls = [json.dumps([CALL | {"id": name, "function": {"name": name, "arguments": "{}"}}]) for name in "fg"]
    history = [{"role": "tool", "content": text} for call in calls for text in (call, "Done.")]
    first, second = read([langfuse([ASKED], list(map(answer, calls))), langfuse([ASKED, *history], "At six.", 1)])
    assert outline(first) == ["user Tides?", "assistant f{} g{}"]
    assert outline(second)[1::2] == ["assistant~ f{}", "assistant~ g{}", "assistant At six."]


def test_a_call_with_two_spans_is_read_from_the_better_one(read):
    outer = langfuse({"prompt": "Tides?"}, "At six.", id="outer")
    between = {"type": "SPAN", "id": "between", "parentObservationId": "outer"}
    inner = langfuse([SYSTEM, ASKED], "At six.", id="inner", parentObservationId="between")
    as_text = langfuse("developer: Be brief.\nuser: Tides?", "At six.", id="text", parentObservationId="inner")
    (session,) = read([{"id": "t", "observations": [outer, between, inner, as_text]}])
    assert outline(session) == ["system Be brief.", "user Tides?", "assistant At six."]


def test_a_call_takes_its_agents_instructions_and_continues_a_response(read):
    def chat(time, question, **attributes):
        said = {"gen_ai.input.messages": [user(question)], "gen_ai.output.messages": [answer("At six.")]}
        return span(said | attributes, time, parentSpanId="agent")

    agent = span({"gen_ai.system_instructions": "Be brief."}, spanId="agent")
    first = chat(1, "Tides?", **{"gen_ai.response.id": "resp_1"})
    second = chat(2, "When?", **{"gen_ai.conversation.id": "resp_1"})
    (session,) = read([{"spans": [agent, first, second]}])
    assert outline(session) == [*OUTLINE[:2], "assistant At six.", "user When?", "assistant At six."]


def test_a_result_whose_call_is_not_logged_leaves_the_reply_as_context(read):
    (session,) = read([langfuse([RESULT], "At six.")])
    assert outline(session) == ["tool High.", "assistant~ At six."]


FLAT = {
    "input.value": '{"unknown": 1}',
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "Tides?",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "search",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": json.dumps(QUERY),
    "llm.tools.0.tool.json_schema": json.dumps(SEARCH),
    "openinference.span.kind": "LLM",
}
NESTED = {
    "input_messages": [{"message": ASKED}],
    "output_messages": [{"message": {"role": "assistant", "tool_calls": [{"tool_call": CALL}]}}],
    "tools": [{"tool": {"json_schema": SEARCH}}],
}
VERCEL = {
    "ai.operationId": "ai.generateText.doGenerate",
    "ai.prompt.messages": json.dumps([ASKED]),
    "ai.prompt.tools": [json.dumps({"type": "function", **SCHEMA})],
    "ai.response.toolCalls": json.dumps([{"toolCallId": "c", "toolName": "search", "args": json.dumps(QUERY)}]),
}
PYDANTIC_TOOL = {"name": "search", "description": "Search.", "parameters_json_schema": SCHEMA["parameters"], "kind": 1}
EVENTS = [
    {"name": "gen_ai.user.message", "attributes": {"content": "Tides?"}},
    {"name": "gen_ai.choice", "attributes": {"message": json.dumps({"tool_calls": [CALL]})}},
]
KIT = {
    "gcp.vertex.agent.llm_request": json.dumps({"contents": "Tides?", "config": {"tools": [SCHEMA]}}),
    "gcp.vertex.agent.llm_response": json.dumps(gemini()[0][1]),
}


@pytest.mark.parametrize(
    "records",
    [
        [span(FLAT)],
        [{"data": [{"context": {"trace_id": "t"}, "span_kind": "LLM", "attributes": {"llm": NESTED}}]}],
        [{"context.trace_id": "t"} | {f"attributes.llm.{key}": value for key, value in NESTED.items()}],
        [span({"ai.operationId": "ai.generateText", "ai.prompt": '{"prompt": "Tides?"}'}), span(VERCEL)],
        [span({"model_request_parameters": json.dumps({"function_tools": [PYDANTIC_TOOL]})}, events=EVENTS)],
        [span(KIT)],
    ],
    ids=["openinference", "phoenix", "phoenix table", "vercel", "events", "adk"],
)
def test_each_convention_of_attributes(read, records):
    (session,) = read(records)
    assert outline(session) == OUTLINE[1:3]
    assert session["tools"] == [SEARCH]


def test_a_failure_is_read_from_a_wrapper_a_status_or_a_tools_span(read):
    wrapped = {"type": "tool-result", "toolCallId": "c", "output": {"type": "error-text", "value": "High."}}
    tool_span = {"type": "TOOL", "traceId": "t", "level": "ERROR", "metadata": {"attributes": {"ai.toolCall.id": "c"}}}
    for records in (
        [langfuse([ASKED, TURN, {"role": "tool", "content": [wrapped]}], "Sorry.")],
        [langfuse([ASKED, TURN, {"type": "tool", "content": "High.", "status": "error"}], "Sorry.")],
        [langfuse([ASKED, TURN, RESULT], "Sorry.", 1), tool_span],
    ):
        assert outline(read(records)[0])[2] == "tool! High."


def test_langsmith_gives_nested_runs_their_thread_user_and_opt_out(read):
    child = {"id": "child", "run_type": "llm", "inputs": {"messages": [ASKED]}, "outputs": answer("At six.")}
    metadata = {"thread_id": "th", "user_id": "u1", "opted_out": True}
    (session,) = read([{"id": "t", "run_type": "chain", "extra": {"metadata": metadata}, "child_runs": [child]}])
    assert (session["id"], session["user_id"], session["opted_out"]) == ("th", "u1", True)


def test_litellms_spend_logs_are_joined_despite_made_up_session_ids(read, set_aside):
    rows = []
    for time, (request, response) in enumerate(openai()):
        row = {"request_id": time, "spend": 0, "call_type": "acompletion", "startTime": time, "messages": "{}"}
        row |= {"session_id": f"{time}0000000-0000-4000-8000-000000000000", "user": "owner", "end_user": "u1"}
        rows.append(row | {"proxy_server_request": json.dumps(request | {"tools": [SEARCH]}), "response": response})
    redacted = {"call_type": "acompletion", "messages": [user("redacted-by-litellm")], "response": {}}
    embedding = {"call_type": "aembedding", "messages": "Tides?", "response": {"data": []}}
    (session,) = read([*rows, redacted, embedding])
    assert (outline(session), session["tools"], session["user_id"]) == (OUTLINE, [SEARCH], "u1")
    assert set_aside == ["LiteLLM redacted the messages", "the call is not a chat"]


def test_langsmiths_wrapper_of_gemini(read):
    call = {"type": "function_call", "function_call": {"id": None, "name": "search", "arguments": QUERY}}
    result = {"type": "function_response", "function_response": {"name": "search", "response": "High."}}
    config = {"system_instruction": "Be brief.", "http_options": {"headers": {"key": "hush"}}}
    (session,) = read([langsmith({"messages": [ASKED, answer([call]), user([result])], "config": config}, "At six.")])
    assert outline(session) == OUTLINE
    assert "hush" not in json.dumps(session)


def test_parts_and_calls_that_are_held_as_text_are_not_imitated(read):
    use = {"type": "tool_use", "id": "c", "name": "search", "input": QUERY}
    turn = answer(json.dumps([{"type": "thinking", "thinking": "Hm."}, use]))
    result = user(json.dumps([{"type": "tool_result", "tool_use_id": "c", "content": "High."}]))
    (session,) = read([langfuse([ASKED, turn, result], TURN | {"content": json.dumps([CALL])})])
    assert outline(session) == [OUTLINE[1], 'assistant <Hm.> search{"query":"tides"}', "tool High.", OUTLINE[2]]


@pytest.mark.parametrize(
    "output",
    [
        "ParsedChatCompletion[Tide](id='c')",
        '{"choices": [{"message": {"con',
        [{"object": "chat.completion.chunk", "choices": []}],
        {"role": "assistant", "blocks": ["{}"]},
        {"reply": {"hour": 6}, "stopReason": "end_turn"},
    ],
)
def test_asking_for_json_does_not_make_an_envelope_the_answer(read, set_aside, output):
    request = {"messages": [ASKED], "response_format": {"type": "json_object"}}
    (session,) = read([langfuse(request, output), langfuse(request, {"hour": 6}, 1)])
    assert outline(session) == ["user Tides?", 'assistant {"hour": 6}']
    assert len(set_aside) == 1


def test_a_turn_that_a_framework_filled_in_is_context(read):
    (session,) = read([langfuse([ASKED, answer("Use: search. Got: High.")], "At six.")])
    assert outline(session) == ["user Tides?", "assistant~ Use: search. Got: High.", "assistant At six."]


def test_a_turn_whose_calls_were_lost_is_set_aside(read, set_aside):
    metadata = {"attributes": {"langsmith.trace.name": "claude.assistant.turn"}}
    blocks = [langfuse(ASKED, answer("I will look."), metadata=metadata), langfuse({"x": 1}, TURN, metadata=metadata)]
    assert read([{"id": "t", "observations": blocks}]) == []
    assert set_aside[0].startswith("the turn may be spread over several spans")


def test_microsofts_result_continues_its_call_under_the_agents_instructions(read):
    def chat(time, given, output, attributes):
        return langfuse(given, output, time, parentObservationId="agent", metadata={"attributes": attributes})

    instructions = {"gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}])}
    agent = {"type": "AGENT", "id": "agent", "metadata": {"attributes": instructions}}
    (_, turn), (result, reply) = microsoft()
    first = chat(1, [ASKED], turn, {"gen_ai.response.id": "resp_1"})
    second = chat(2, result, reply, {"gen_ai.conversation.id": "resp_1"})
    (session,) = read([{"id": "t", "observations": [agent, first, second]}])
    assert outline(session) == OUTLINE


def spend_row(body, response, **fields):
    row = {"request_id": "r", "spend": 0, "call_type": "acompletion", "model": "m", "startTime": 1, "messages": "{}"}
    return row | {"proxy_server_request": json.dumps(body), "response": json.dumps(response)} | fields


def test_a_spend_log_keeps_its_requests_instructions_and_opt_out(read):
    body = {"contents": "Tides?", "systemInstruction": "Be brief.", "metadata": {"opted_out": True}}
    (session,) = read([spend_row(body, gemini()[1][1], call_type="agenerate_content")])
    assert (outline(session), session["opted_out"]) == ([*OUTLINE[:2], "assistant At six."], True)


def test_a_failed_request_in_a_spend_log_is_not_a_bad_record(read, set_aside):
    body = {"messages": [ASKED]}
    (session,) = read([spend_row(body, {}, status="failure"), spend_row(body, openai()[1][1])])
    assert (outline(session), set_aside) == (["user Tides?", "assistant At six."], [])


@pytest.mark.parametrize("stored", [list, json.dumps])
def test_a_table_of_phoenixs_has_dotted_keys_in_its_cells(read, stored):
    call = {"tool_call.function.name": "search", "tool_call.function.arguments": json.dumps(QUERY)}
    cells = {
        "input_messages": [{"message.role": "user", "message.content": "Tides?"}],
        "output_messages": [{"message.role": "assistant", "message.content": None, "message.tool_calls": [call]}],
        "tools": [{"tool.json_schema": json.dumps(SEARCH)}],
    }
    columns = {f"attributes.llm.{name}": stored(cell) for name, cell in cells.items()}
    (session,) = read([{"context.trace_id": "t"} | columns])
    assert (outline(session), session["tools"]) == (OUTLINE[1:3], [SEARCH])
