"""One conversation, as each format records it."""

import json

from tests.samples import SEARCH

SCHEMA = SEARCH["function"]
ARGUMENTS = [{"query": "tides"}, {"query": "moon"}]
SYSTEM = {"role": "system", "content": "Be brief."}
REQUEST = {"role": "user", "content": "Tides?"}
CALLS = [
    {"id": f"c{number}", "type": "function", "function": {"name": "search", "arguments": json.dumps(arguments)}}
    for number, arguments in enumerate(ARGUMENTS)
]
TURN = {"role": "assistant", "content": "Looking.", "reasoning_content": "Two searches.", "tool_calls": CALLS}
RESULTS = [
    {"role": "tool", "tool_call_id": f"c{number}", "content": text}
    for number, text in enumerate(["High.", "Error: down"])
]
ANSWER = {"role": "assistant", "content": "High tide."}
MESSAGES = [SYSTEM, REQUEST, TURN, *RESULTS, ANSWER]
RESENT = {key: value for key, value in TURN.items() if key != "reasoning_content"}  # Clients drop the reasoning.
EXCHANGES = [([SYSTEM, REQUEST], TURN), ([SYSTEM, REQUEST, RESENT, *RESULTS], ANSWER)]


def exchange(messages, reply, **fields):
    response = {"choices": [{"message": reply, "finish_reason": "stop"}]}
    return {"request": {"messages": messages, "tools": [SEARCH]}, "response": response, **fields}


def without_keys(messages, *keys):
    return [{key: value for key, value in message.items() if key not in keys} for message in messages]


def anthropic():
    uses = [
        {"type": "tool_use", "id": f"c{number}", "name": "search", "input": value}
        for number, value in enumerate(ARGUMENTS)
    ]
    turn = [{"type": "thinking", "thinking": "Two searches.", "signature": "s"}, {"type": "text", "text": "Looking."}]
    results = [
        {"type": "tool_result", "tool_use_id": "c0", "content": [{"type": "text", "text": "High."}]},
        {"type": "tool_result", "tool_use_id": "c1", "content": "Error: down", "is_error": True},
    ]
    request = {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "search", "description": "Search.", "input_schema": SCHEMA["parameters"]}],
        "messages": [REQUEST, {"role": "assistant", "content": turn + uses}, {"role": "user", "content": results}],
    }
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "High tide."}]}
    return [{"request": request, "response": reply}]


def responses():
    """The second request sends only what is new."""

    def said(text):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Two searches."}]}
    calls = [{"type": "function_call", "id": "fc", "call_id": call["id"], **call["function"]} for call in CALLS]
    outputs = [
        {"type": "function_call_output", "call_id": result["tool_call_id"], "output": result["content"]}
        for result in RESULTS
    ]
    common = {"instructions": "Be brief.", "tools": [{"type": "function", **SCHEMA}]}
    return [
        {
            "request": common | {"input": outputs, "previous_response_id": "r1"},
            "response": {"id": "r2", "output": [said("High tide.")]},
        },
        {
            "request": common | {"input": "Tides?"},
            "response": {"id": "r1", "output": [thought, said("Looking."), *calls]},
        },
    ]


def sharegpt():
    calls = "".join(
        f"\n<tool_call>{json.dumps({'name': 'search', 'arguments': arguments})}</tool_call>" for arguments in ARGUMENTS
    )
    turns = [
        ("human", "Tides?"),
        ("function_call", "<think>Two searches.</think>Looking." + calls),
        ("observation", json.dumps(["High.", "Error: down"])),
        ("gpt", "High tide."),
    ]
    conversations = [{"from": role, "value": value} for role, value in turns]
    return [{"conversations": conversations, "system": "Be brief.", "tools": json.dumps([SCHEMA])}]


def tau_bench():
    return [{"task_id": 3, "trial": 0, "reward": 1.0, "info": {"answer": "key"}, "traj": MESSAGES, "tools": [SEARCH]}]


def tau2_bench():
    calls = [{"id": f"c{number}", "name": "search", "arguments": value} for number, value in enumerate(ARGUMENTS)]
    messages = [
        {"role": "user", "content": None, "tool_calls": [{"id": "u", "name": "reboot", "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "Rebooted.", "requestor": "user", "error": False},
        REQUEST,
        {"role": "assistant", "content": "Looking.", "reasoning": "Two searches.", "tool_calls": calls},
        *(
            {"role": "tool", "id": f"c{number}", "content": result["content"], "error": bool(number)}
            for number, result in enumerate(RESULTS)
        ),
        ANSWER,
    ]
    tools = {"search": {"name": "search", "doc": "Search.", "params": SCHEMA["parameters"]}}
    simulation = {"id": "s", "task_id": "3", "reward_info": {"reward": 0.0}, "messages": messages}
    info = {"environment_info": {"domain_name": "sea", "policy": "Be brief.", "tool_defs": tools}}
    return [{"info": info, "simulations": [simulation]}]


def atif():
    calls = [
        {"tool_call_id": f"c{number}", "function_name": "search", "arguments": arguments}
        for number, arguments in enumerate(ARGUMENTS)
    ]
    results = [{"source_call_id": result["tool_call_id"], "content": result["content"]} for result in RESULTS]
    turn = {"reasoning_content": "Two searches.", "tool_calls": calls, "observation": {"results": results}}
    steps = [
        {"source": "system", "message": "Be brief."},
        {"source": "user", "message": "Tides?"},
        {"source": "agent", "message": "Looking.", **turn},
        {"source": "agent", "message": "High tide."},
    ]
    return [{"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"tool_definitions": [SEARCH]}, "steps": steps}]


def otel():
    """OTLP, a batch for each span. Only the root knows the session, and only the tool's span the failure."""

    def parts(message):
        if message["role"] == "tool":
            return [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
        thought = [{"type": "reasoning", "content": message["reasoning_content"]}] if message is TURN else []
        calls = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", [])]
        return [*thought, {"type": "text", "content": message["content"]}, *calls]

    def batch(time, attributes, **fields):
        listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
        span = {"traceId": "t", "startTimeUnixNano": str(time * 10**17), "attributes": listed, **fields}
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    def chat(messages, reply):
        values = {
            "gen_ai.system_instructions": parts(SYSTEM),
            "gen_ai.input.messages": [{"role": message["role"], "parts": parts(message)} for message in messages[1:]],
            "gen_ai.output.messages": [{"role": "assistant", "parts": parts(reply)}],
            "gen_ai.tool.definitions": [{"type": "function", **SCHEMA}],
        }
        return {key: json.dumps(value) for key, value in values.items()}

    return [
        batch(17, chat(*EXCHANGES[1])),
        batch(16, {"gen_ai.tool.call.id": "c1"}, status={"code": 2}),
        batch(15, chat(*EXCHANGES[0])),
        batch(14, {"gen_ai.conversation.id": "s", "user.id": "u1"}),
    ]


def jaeger():
    def flat(prefix, messages):
        for number, message in enumerate(messages):
            yield from ((f"{prefix}.{number}.{key}", message[key]) for key in message if key != "tool_calls")
            yield from flat(
                f"{prefix}.{number}.tool_calls",
                [{"id": call["id"], **call["function"]} for call in CALLS if "tool_calls" in message],
            )

    tools = list(flat("llm.request.functions", [SCHEMA | {"parameters": json.dumps(SCHEMA["parameters"])}]))
    spans = []
    for time, (messages, reply) in enumerate(EXCHANGES):
        tags = [*flat("gen_ai.prompt", messages), *flat("gen_ai.completion", [reply]), *tools]
        spans.append(
            {"traceID": "t", "startTime": time, "tags": [{"key": key, "value": value} for key, value in sorted(tags)]}
        )
    return [{"data": [{"traceID": "t", "spans": spans}]}]


def langfuse():
    """A trace for each request, the later one first."""
    traces = []
    for number, (messages, reply) in enumerate(EXCHANGES):
        given = json.dumps([*messages, {"role": "tool", "content": SEARCH}])
        output = {"role": "assistant", "content": reply["content"], "additional_kwargs": reply}
        generation = {"type": "GENERATION", "startTime": f"2026-01-0{number + 1}T00:00:00Z", "input": given}
        trace = {"id": f"t{number}", "sessionId": "s", "userId": "u1", "input": [REQUEST], "output": "High tide."}
        traces.insert(0, {"trace": trace, "observations": [generation | {"output": json.dumps(output)}]})
    return traces


FORMATS = {
    "chat": lambda: [{"messages": MESSAGES, "functions": [SCHEMA]}],
    "exchanges": lambda: [exchange(*pair) for pair in EXCHANGES],
    **{
        make.__name__: make
        for make in (anthropic, responses, sharegpt, tau_bench, tau2_bench, atif, otel, jaeger, langfuse)
    },
}
