"""Tool schemas: one spelling for them, wherever a log keeps them, and which of them the chat template is to show."""

import json
import re
from itertools import takewhile
from typing import Any

from rwx_lightning.sessions.calls import JOINED
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import as_text, decoded, take

_WORD = re.compile(r"\w+")


def normal_tools(tools: Any) -> Any:
    """As OpenAI chat has them. A provider's built-in tool has no schema to move."""
    if not isinstance(tools := decoded(tools), list):
        return tools or None
    return [_normal_tool(one) for tool in map(decoded, tools) for one in _declarations(tool)]


def _declarations(tool: Any) -> list[Any]:
    """Gemini lists its functions inside one tool."""
    listed = isinstance(tool, dict) and (tool.get("function_declarations") or tool.get("functionDeclarations"))
    return listed if isinstance(listed, list) else [tool]


def _normal_tool(tool: Any) -> Any:
    if not (isinstance(tool, dict) and "function" not in tool and tool.get("type") in (None, "function", "custom")):
        return tool
    function = {"parameters" if key in ("input_schema", "inputSchema") else key: tool[key] for key in tool}
    function.pop("type", None)
    return {"type": "function", "function": function}


def tools_on_messages(messages: list[Json]) -> list[Any]:
    """Remove and return the schemas that some formats put on the system message."""
    prompts = (message for message in messages if message["role"] in ("system", "developer"))
    lists = (normal_tools(take(prompt, "tools", "functions")) for prompt in prompts)
    tools = [tool for listed in lists if listed for tool in (listed if isinstance(listed, list) else [listed])]
    return list({as_text(tool): tool for tool in tools}.values())


def tools_to_show(session: Session) -> list[Json] | None:
    """Those that the system prompt does not already spell out, as it does in data sets such as Hermes'.

    A logged request that has them in both places was served with both.
    """
    if not session.tools or hasattr(session, JOINED):
        return session.tools
    prompts = takewhile(lambda message: message.role in ("system", "developer"), session.messages)
    prompt = "\n".join(message.content or "" for message in prompts)
    if "{" not in prompt:
        return session.tools
    return [tool for tool in session.tools if not _is_spelled_out(tool.get("function", tool), prompt)]


def _is_spelled_out(function: Json, prompt: str) -> bool:
    """As JSON or as Python prints it, in any spacing and order. An example call lacks the schema's other words."""
    name = re.escape(str(function.get("name")))
    if not re.search(rf"""["']name["']\s*:\s*["']{name}["']""", prompt):
        return False
    words = {"null", *_WORD.findall(prompt.lower())}  # Python prints it as None.
    spellings = (json.dumps(function, ensure_ascii=escapes).lower() for escapes in (False, True))
    return any(words.issuperset(_WORD.findall(spelling)) for spelling in spellings)
