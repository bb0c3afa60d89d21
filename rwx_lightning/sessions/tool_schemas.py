"""The shape of a tool's schema. Code that needs a tool's name or its parameters asks here.

Logs spell tools in several ways. `normal_tools` gives each the form of OpenAI chat:

    {"type": "function", "function": {"name": "search", "parameters": {"properties": {"query": ...}}}}
"""

import json
import re
from itertools import takewhile
from typing import Any

from rwx_lightning.sessions.calls import JOINED
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json, Session
from rwx_lightning.sessions.values import as_list, as_text, decoded, take

_OTHER_NAMES_OF_PARAMETERS = ("input_schema", "inputSchema")  # Anthropic's and MCP's.
_WORD = re.compile(r"\w+")


def function_of(tool: Any) -> Json:
    """The part of a tool that holds its name and its parameters. It is empty if the tool is malformed."""
    if isinstance(tool, dict):
        function = tool.get("function") or tool.get("custom") or tool
        if isinstance(function, dict):
            return function
    return {}


def has_name(tool: Any) -> bool:
    return isinstance(function_of(tool).get("name"), str)


def parameters_of(tool: Any) -> Any:
    """The JSON Schema of the tool's arguments, or None if it has none."""
    return function_of(tool).get("parameters")


def parameters_by_name(tools: list[Any]) -> dict[str, Any]:
    """The `parameters_of` each tool that has a name."""
    return {function_of(tool)["name"]: parameters_of(tool) for tool in tools if has_name(tool)}


def normal_tools(tools: Any) -> Any:
    """The tools as OpenAI chat has them. What is not a list is left for validation to refuse."""
    tools = decoded(tools)
    if not isinstance(tools, list):
        return tools or None
    normal: list[Any] = []
    for tool in tools:
        normal += map(_normal_tool, _declarations(decoded(tool)))
    return normal


def _declarations(tool: Any) -> list[Any]:
    """Gemini lists all its functions inside one tool."""
    if isinstance(tool, dict):
        declarations = tool.get("function_declarations") or tool.get("functionDeclarations")
        if isinstance(declarations, list):
            return declarations
    return [tool]


def _normal_tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or "function" in tool:
        return tool
    if tool.get("type") not in (None, "function", "custom"):  # A provider's built-in tool has no schema to move.
        return tool
    function = {}
    for key, value in tool.items():
        if key in _OTHER_NAMES_OF_PARAMETERS:
            function["parameters"] = value
        elif key != "type":
            function[key] = value
    return {"type": "function", "function": function}


def tools_on_messages(messages: list[Json]) -> list[Any]:
    """Remove and return the tools that some formats put on the system message, each once."""
    tools_by_text = {}
    for message in messages:
        if message["role"] in PROMPT_ROLES:
            tools = normal_tools(take(message, "tools", "functions"))
            for tool in as_list(tools or []):
                tools_by_text[as_text(tool)] = tool
    return list(tools_by_text.values())


def tools_to_show(session: Session) -> list[Json] | None:
    """The tools for the chat template to show: those that the system prompt does not already spell out.

    Data sets such as Hermes' have their tools in both places, though the model saw them once. A session that was joined
    from logged requests keeps all its tools, because it was served with both.
    """
    if not session.tools or hasattr(session, JOINED):
        return session.tools
    prompts = takewhile(lambda message: message.role in PROMPT_ROLES, session.messages)
    prompt = "\n".join(message.content or "" for message in prompts)
    if "{" not in prompt:
        return session.tools
    return [tool for tool in session.tools if not _is_spelled_out(function_of(tool), prompt)]


def _is_spelled_out(function: Json, prompt: str) -> bool:
    """Whether the prompt holds the schema, as JSON or as Python prints it, in any spacing and order.

    The prompt must have every word of the schema. An example of a call has the name, but lacks the other words.
    """
    name = re.escape(str(function.get("name")))
    if not re.search(rf"""["']name["']\s*:\s*["']{name}["']""", prompt):
        return False
    prompt_words = set(_WORD.findall(prompt.lower()))
    prompt_words.add("null")  # Python prints it as None.
    for ensure_ascii in (False, True):
        schema_text = json.dumps(function, ensure_ascii=ensure_ascii).lower()
        if prompt_words.issuperset(_WORD.findall(schema_text)):
            return True
    return False
