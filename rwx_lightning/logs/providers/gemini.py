"""Google's Gemini and Vertex APIs, and its Agent Development Kit. REST has keys in camel case, Python in snake case."""

from typing import Any

from pydantic.alias_generators import to_snake

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.tool_schemas import function_of, normal_tools
from rwx_lightning.sessions.values import as_list, decoded, take

# A part has no `type`. It has one of these keys, or else `text`.
_PART_KINDS = (
    *("functionCall", "functionResponse", "inlineData", "fileData", "executableCode", "codeExecutionResult"),
    "thoughtSignature",
)
_KIND_BY_KEY = {key: to_snake(kind) for kind in _PART_KINDS for key in (kind, to_snake(kind))}
_NUMBERED_ENDINGS = {0: None, 1: "STOP", 2: "MAX_TOKENS"}  # Vertex's Python library logs the enum's number.


def typed_part(part: Any) -> Any:
    """A part of Gemini's with the `type` that other APIs give it. Any other value is returned as it is."""
    if not isinstance(part, dict):
        return part
    if "type" in part:
        # LangSmith names the kind, and still nests the fields under it.
        is_nested = part["type"] in ("function_call", "function_response") and part["type"] in part
        if not is_nested:
            return part
    if isinstance(part.get("text"), str):
        if part.get("thought") is True:
            return {"type": "thinking", "text": part["text"]}
        return part
    for key, kind in _KIND_BY_KEY.items():
        value = part.get(key)
        if not value:
            continue
        if kind == "function_call":
            arguments = value.get("args", value.get("arguments"))
            return {"type": "tool_call", "id": value.get("id"), "name": value["name"], "args": arguments}
        if kind == "function_response":
            return {"type": "tool_result"} | {name: field for name, field in value.items() if field is not None}
        if kind == "thought_signature":
            return {"type": "thinking"}
        return {"type": kind} | part
    return part


def rewrite_request(request: Json) -> None:
    """Give a request the keys of OpenAI chat, in place."""
    request["messages"] = _messages(request.pop("contents"))
    rewrite_settings(request)


def rewrite_settings(request: Json) -> None:
    """Keep the instructions and the tools. The rest of the SDK's `config` is dropped, since it may hold an API key."""
    config = take(request, "config") or {}
    for holder in (config, request):
        instruction = take(holder, "system_instruction", "systemInstruction")
        if isinstance(instruction, dict):
            instruction = instruction.get("parts", instruction)
        if instruction:
            request["system"] = instruction
    request["tools"] = with_json_schemas(request.get("tools") or config.get("tools"))


def _messages(contents: Any) -> list[Json]:
    """The SDK also takes a text or bare parts, which are the user's."""
    items = as_list(contents)
    if all(isinstance(item, dict) and "parts" in item for item in items):
        return [item | {"role": item.get("role") or "user"} for item in items]
    return [{"role": "user", "parts": items}]


def with_json_schemas(tools: Any) -> Any:
    """The tools, with their parameters as JSON Schema under the usual key."""
    tools = normal_tools(tools)
    for tool in as_list(tools or []):
        function = function_of(tool)
        parameters = take(function, "parameters_json_schema", "parametersJsonSchema", "parameters")
        if parameters:
            function["parameters"] = _json_schema(decoded(parameters))
    return tools


def _json_schema(schema: Any) -> Any:
    """Gemini writes types in capitals, such as `OBJECT`."""
    if not isinstance(schema, dict):
        return schema
    converted = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
    if isinstance(schema.get("type"), str):
        converted["type"] = schema["type"].lower()
    if schema.get("items"):
        converted["items"] = _json_schema(schema["items"])
    if schema.get("properties"):
        converted["properties"] = {name: _json_schema(value) for name, value in schema["properties"].items()}
    if alternatives := take(converted, "anyOf", "any_of"):
        converted["anyOf"] = [_json_schema(alternative) for alternative in alternatives]
    return converted


def is_response(response: Json) -> bool:
    """The API lists candidates. The Agent Development Kit logs one of them."""
    content = response.get("content")
    return "candidates" in response or (isinstance(content, dict) and "parts" in content)


def reply(response: Json) -> list[Json]:
    """The first candidate's message. There is none if the prompt was blocked."""
    candidate, *_ = response.get("candidates") or [response]
    content = candidate.get("content") or {}
    if not content.get("parts"):
        return []
    turn = {"role": "assistant", "parts": content["parts"]}
    ending = take(candidate, "finish_reason", "finishReason")
    if isinstance(ending, int):
        ending = _NUMBERED_ENDINGS.get(ending, "OTHER")
    if candidate.get("partial") or candidate.get("interrupted"):
        ending = "interrupted"
    if ending:
        turn["finish_reason"] = ending
    usage = take(response, "usage_metadata", "usageMetadata")
    if usage:
        turn["usage"] = usage
    return [turn]
