"""Where each convention puts a call's input, output and tools among the attributes of a span.

The conventions are OpenTelemetry's GenAI in its three generations, OpenInference, and those of Vercel's AI SDK,
Google's Agent Development Kit and Pydantic AI. One span often follows several.
"""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.providers import gemini
from rwx_lightning.logs.traces import flattened
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, decoded, take

INSTRUCTIONS = "gen_ai.system_instructions"
KIT_REQUEST = "gcp.vertex.agent.llm_request"
EVENTS = "events"  # The messages of a span that has one event for each, which Pydantic AI lists in this attribute.

_INPUT_KEYS = ("gen_ai.input.messages", "ai.prompt.messages", KIT_REQUEST)
_OUTPUT_KEYS = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response")
_CALL_ID_KEYS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id")
_ENDING_KEYS = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
    *("ai.response.finishReason", "llm.finish_reason"),
)
_NOT_THE_MODEL = ("invoke_agent", "invoke_workflow", "execute_tool", "embeddings")  # Operations of other spans.
_CHOICE_EVENT = "gen_ai.choice"
_USAGE_PREFIXES = ("gen_ai.usage.", "llm.token_count.")
_USAGE_NAMES = {"prompt": "prompt_tokens", "completion": "completion_tokens", "total": "total_tokens"}


def _first(attributes: Json, *keys: str) -> Any:
    for key in keys:
        if attributes.get(key):
            return attributes[key]
    return None


def inputs(attributes: Json) -> Iterator[Any]:
    """Each copy of the input that the span has, or else an empty value, with the most faithful first."""
    yield _first(attributes, *_INPUT_KEYS)
    yield flattened.messages(attributes, "gen_ai.prompt")
    yield [event for event in _events(attributes) if event.get("event.name") != _CHOICE_EVENT]
    yield attributes.get("gen_ai.prompt") or attributes.get("ai.prompt")
    yield _payload(attributes, "input")
    yield flattened.messages(attributes, "llm.input_messages")


def outputs(attributes: Json) -> Iterator[Any]:
    """As `inputs`, for the output."""
    yield _first(attributes, *_OUTPUT_KEYS)
    yield _as_turns(flattened.messages(attributes, "gen_ai.completion"))
    yield [event for event in _events(attributes) if event.get("event.name") == _CHOICE_EVENT]
    yield attributes.get("gen_ai.completion")
    yield _vercel_turn(attributes)
    yield _payload(attributes, "output")
    yield _as_turns(flattened.messages(attributes, "llm.output_messages"))


def _as_turns(messages: list[Json]) -> list[Json]:
    return [{"role": "assistant"} | message for message in messages]


def _payload(attributes: Json, side: str) -> Any:
    """Spans of every kind have these attributes, so only the model's count."""
    if str(attributes.get("openinference.span.kind")).upper() == "LLM":
        return attributes.get(f"{side}.value")
    if attributes.get("langfuse.observation.type") == "generation":
        return attributes.get(f"langfuse.observation.{side}")
    return None


def _events(attributes: Json) -> list[Json]:
    """The events that are messages. The role may be only in the name, as in `gen_ai.user.message`."""
    messages = []
    for event in as_list(decoded(attributes.get(EVENTS))):
        name = str(event.get("event.name")) if isinstance(event, dict) else ""
        if name == _CHOICE_EVENT:
            messages.append(event | {"message": decoded(event.get("message"))})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            messages.append({"role": name.split(".")[1]} | event)
    return messages


def _vercel_turn(attributes: Json) -> Json | None:
    text = _first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = _first(attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    if not (text or calls):
        return None
    thought = attributes.get("ai.response.reasoning")
    return {"role": "assistant", "content": text, "tool_calls": decoded(calls), "reasoning_content": thought}


def tools(attributes: Json) -> Any:
    listed = _first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")
    if listed:
        return listed
    parameters = decoded(attributes.get("model_request_parameters"))
    if isinstance(parameters, dict):  # Pydantic AI's tools, with its own settings among their fields.
        definitions = (parameters.get("function_tools") or []) + (parameters.get("output_tools") or [])
        schema_keys = ("name", "description", "parameters_json_schema")
        return gemini.with_json_schemas([{key: tool.get(key) for key in schema_keys} for tool in definitions])
    functions = flattened.entries(attributes, "llm.request.functions")
    for function in functions:
        function["parameters"] = decoded(take(function, "parameters", "input_schema"))
    return functions or [tool.get("json_schema") for tool in flattened.entries(attributes, "llm.tools")]


def is_around_the_model(attributes: Json) -> bool:
    """Whether the span is an agent's or a helper's, whose messages only sum up the calls inside it."""
    vercel_operation = attributes.get("ai.operationId")
    if vercel_operation:
        return not str(vercel_operation).endswith((".doGenerate", ".doStream"))
    return attributes.get("gen_ai.operation.name") in _NOT_THE_MODEL


def may_be_one_block(attributes: Json) -> bool:
    """LangSmith's integration with Claude's Agent SDK can log a turn's text and each of its calls as separate spans."""
    return attributes.get("langsmith.trace.name") == "claude.assistant.turn"


def asks_for_json(attributes: Json) -> bool:
    return attributes.get("gen_ai.output.type") == "json" or "Object" in str(attributes.get("ai.operationId"))


def tool_call_id(attributes: Json) -> Any:
    return _first(attributes, *_CALL_ID_KEYS)


def model(attributes: Json) -> Any:
    return _first(attributes, "gen_ai.request.model", "llm.model_name", "ai.model.id")


def ending(attributes: Json) -> Any:
    endings = as_list(decoded(_first(attributes, *_ENDING_KEYS)))
    return endings[0] if endings else None


def usage(attributes: Json) -> Json:
    counts = {}
    for key, value in attributes.items():
        if key.startswith(_USAGE_PREFIXES):
            name = key.split(".", 2)[-1]
            counts[_USAGE_NAMES.get(name, name)] = value
    return counts


def previous_response(attributes: Json) -> str | None:
    """Microsoft's agent framework logs the response that a request continues as the id of its conversation."""
    conversation = str(attributes.get("gen_ai.conversation.id"))
    return conversation if conversation.startswith("resp_") else None
