"""Read the body of a request together with that of its response, for the APIs of OpenAI, Anthropic and Gemini."""

from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.providers import gemini, langchain, responses
from rwx_lightning.logs.record_fields import session_id, time_of, user_of
from rwx_lightning.logs.untrained import ending_of, has_unfinished_status, note_ending
from rwx_lightning.sessions.calls import LATEST, Call
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json
from rwx_lightning.sessions.values import RecordError, decoded, take

_PARAMETER_KEYS = ("model_parameters", "modelParameters", "optional_params", "invocation_params")


def _tools_in_parameters(record: Json) -> Any:
    """Remove and return the schemas that gateways such as LiteLLM log among the request's other parameters."""
    for key in _PARAMETER_KEYS:
        parameters = decoded(record.get(key))
        if isinstance(parameters, dict):
            tools = take(parameters, "tools", "functions")
            if tools:
                return tools
    return None


def call_of(request: Json, response: Any) -> Call:
    """Read the bodies of any of the APIs. What is not understood stays among the call's fields."""
    if "contents" in request and "messages" not in request:
        gemini.rewrite_request(request)
    echoed: Json = {}  # A response of the Responses API repeats the settings of its request.
    if isinstance(response, dict) and response.get("object") == "response":
        echoed = response
    is_chat = "messages" in request and not echoed

    messages = _take_messages(request, echoed)
    template_kwargs = take(request, "chat_template_kwargs")
    if template_kwargs:
        request.setdefault("template_kwargs", template_kwargs)
    user = user_of(request)
    if user is not None:
        request["user_id"] = user
    tools = take(request, "tools", "functions") or echoed.get("tools") or _tools_in_parameters(request)
    if opts_out(echoed.get("metadata")):
        request[OPTED_OUT] = True

    call = Call(messages, tools=tools, fields=request)
    call.session = session_id(request) or session_id(echoed)
    if previous := take(request, "previous_response_id") or echoed.get("previous_response_id"):
        call.previous = str(previous)
    if not is_chat and (request.get("conversation") or echoed.get("conversation")):  # The server keeps its items.
        call.previous = LATEST
    call.time = time_of(request)
    if response is not None:
        _add_response(call, response)
    return call


def _take_messages(request: Json, echoed: Json) -> Any:
    """Remove and return the request's messages, with its system prompt as the first."""
    if "messages" in request:
        messages = decoded(request.pop("messages"))
        system_prompt = take(request, "system")
        if echoed and messages and messages[0].get("role") not in PROMPT_ROLES:
            system_prompt = system_prompt or echoed.get("instructions")
    else:
        messages = responses.messages(take(request, "input", "items"))
        system_prompt = take(request, "instructions", "system") or echoed.get("instructions")
    if system_prompt and isinstance(messages, list):
        messages.insert(0, {"role": "system", "content": system_prompt})
    return messages


def _add_response(call: Call, response: Any) -> None:
    call.reply = _reply(response)
    if isinstance(response, dict):
        if response.get("id"):
            call.id = str(response["id"])
        call.time = call.time or time_of(response)
    if not call.reply:
        return

    # A gateway logs how the call ended beside the bodies.
    status = call.fields["status"] if has_unfinished_status(call.fields) else None
    note_ending(call.reply[-1], ending_of(call.fields), status)

    # Anthropic's reply continues a turn that the request began.
    turn = call.reply[0]
    if "stop_reason" in turn and _ends_with_turn(call.messages):
        beginning = call.messages.pop()
        turn["content"] = _as_parts(beginning["content"]) + _as_parts(turn["content"])


def _ends_with_turn(messages: Any) -> bool:
    return isinstance(messages, list) and bool(messages) and messages[-1].get("role") == "assistant"


def _as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [content or ""]


def _reply(response: Any) -> list[Json]:
    """The messages of a response. There are none if it is an error."""
    if not isinstance(response, dict):
        return responses.messages(response, "assistant")
    if response.get("type") in responses.ITEM_TYPES and "role" not in response:
        return responses.messages([response])

    if "choices" in response:  # OpenAI chat.
        reply = _first_choice(response["choices"] or [{}])
    elif "output" in response:  # OpenAI's Responses API.
        reply = responses.messages(response["output"], "assistant")
    elif gemini.is_response(response):
        reply = gemini.reply(response)
    elif "generations" in response:
        reply = langchain.reply(response)
    elif "role" in response or "content" in response or "tool_calls" in response:  # Anthropic, or a bare message.
        fields = {key: value for key, value in response.items() if key != "type"}
        reply = [{"role": "assistant"} | fields]
    elif "error" in response:
        reply = []
    else:
        raise RecordError("the response is not a reply of a known API")

    if reply:
        reply[-1].update({key: response[key] for key in ("usage", "model") if response.get(key)})
        note_ending(reply[-1], *_endings(response))
    return reply


def _first_choice(choices: list[Json]) -> list[Json]:
    """The first choice's message, if it has one. The other choices are kept on it."""
    reply = []
    choice, *other_choices = choices
    if choice.get("message"):
        turn = {"role": "assistant"} | choice["message"]
        # The choice's `stop_reason` is no ending: in vLLM, it is the token or the string that ended the turn.
        turn["finish_reason"] = choice.get("finish_reason") or choice.get("finishReason") or ending_of(turn)
        reply.append(turn)
    if other_choices:
        reply[0]["other_choices"] = other_choices
    return reply


def _endings(response: Json) -> list[Any]:
    """All that a response says of how it ended, beyond its message."""
    incomplete_details = response.get("incomplete_details") or {}
    endings = [incomplete_details.get("reason"), ending_of(response)]
    if "output" in response:
        endings.append(response.get("status"))
    choices = response.get("choices")
    if response.get("error") or (choices and choices[0].get("error")):
        endings.append("error")
    return endings
