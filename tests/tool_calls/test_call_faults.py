"""Rules blame the model only for what a tool's schema really forbids, and excuse only real outages."""

import json

import pytest

from rwx_lightning.sessions.schema import Function, Message
from rwx_lightning.tool_calls.excuses import nobodys_fault
from rwx_lightning.tool_calls.toolbox import Toolbox

EXCUSED = {
    "infrastructure": [
        "timeout (30s)",
        "Error: timeout",
        '{"error": "timeout"}',
        "socket hang up",
        "Remote end closed connection without response",
        "ThrottlingException: Rate exceeded",
        "rate_limit_exceeded",
        "Could not connect to the host",
        "Error: 503",
    ],
    "permission denied": ["Invalid API key", "Forbidden", "HTTP 403", "rm: Operation not permitted"],
    None: [
        "Unbalanced quotations",
        "Error: timeout: must be under 60",
        "Error: Invalid rate limit value",
        "Unknown field 'quota'",
        "Missing required parameter: timeout",
        "FAILED test_rate_limit",
        "Error: 500 is more than the balance",
        "Changes are not permitted for basic economy",
        "The name has forbidden characters",
    ],
}


@pytest.mark.parametrize(("text", "kind"), [(text, kind) for kind, texts in EXCUSED.items() for text in texts])
def test_excuses(text, kind):
    assert nobodys_fault(Message(role="tool", content=text)) == kind


@pytest.mark.parametrize(
    ("schema", "value", "kinds"),
    [
        ({"type": "number", "multipleOf": 0.01}, 19.99, []),
        ({"type": "string", "nullable": True}, None, []),
        ({"enum": ["a"], "nullable": True}, "b", ["enum"]),
        ({"type": "STRING", "required": True}, 1, ["type"]),
        ({"minimum": 1, "exclusiveMinimum": True}, 1, ["range"]),
        ({"minimum": 1, "exclusiveMinimum": False}, 1, []),
        (False, 1, ["schema"]),
    ],
)
def test_dialects(schema, value, kinds):
    tools = Toolbox([{"name": "f", "parameters": {"properties": {"x": schema}}}])
    assert [fault.kind for fault in tools.faults(Function(name="f", arguments=json.dumps({"x": value})), True)] == kinds


@pytest.mark.parametrize(
    "tool",
    [
        {"name": "f", "parameters": {"properties": {}}},
        {"name": "f", "parameters": {"properties": {"y": {}}, "allOf": [{"properties": {"x": {}}}]}},
        {"type": "custom", "custom": {"name": "f"}},
    ],
)
def test_an_argument_that_may_be_known_is_no_fault(tool):
    assert not Toolbox([tool, {"name": "g"}]).faults(Function(name="f", arguments='{"x": 1}'), True)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [({"id": "T1", "days": 2}, "wrong tool"), ({"days": 2}, "wrong tool"), ({"days": "two"}, "unknown argument")],
)
def test_arguments_that_fit_only_another_tool_blame_the_choice_of_tool(arguments, kind):
    update = {"properties": {"id": {}, "days": {"type": "integer"}}, "required": ["id", "days"]}
    tools = Toolbox(
        [{"name": "find", "parameters": {"properties": {"name": {}}}}, {"name": "update", "parameters": update}]
    )
    (fault,) = tools.faults(Function(name="find", arguments=json.dumps(arguments)), True)
    assert (fault.kind, "update" in fault.hints[0]) == (kind, kind == "wrong tool")


@pytest.mark.parametrize("malformed", [{"name": ["g"]}, {"name": "f", "parameters": 1}])
def test_a_malformed_tool_blames_no_call(malformed):
    assert Toolbox([{"name": "f"}, malformed]).faults(Function(name="f", arguments='{"x": 1}'), True) == []
