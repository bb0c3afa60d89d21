"""Give messages and calls one spelling, whatever format they came from. Each function works in place."""

from typing import Any

from rwx_lightning.logs.parts import spread_parts, typed_parts
from rwx_lightning.logs.providers import langchain
from rwx_lightning.logs.untrained import is_cut_off, is_masked
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, as_list, as_text, decoded, is_true, take
from rwx_lightning.tool_calls import parsing

_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
# Most messages have only these keys, and need no search for labels or for other spellings.
_PLAIN_KEYS = {"role", "content", "name", "tool_call_id", "is_error", "tool_calls"}
# One of these that is null or blank counts as absent.
_OPTIONAL_KEYS = {"hint", "faulty_span", "reasoning_content", "reasoning", "is_bad_turn", "weight", "function_call"}
_NO_ARGUMENTS = ("", "null", "None", "undefined")


def is_role(logged: Any) -> bool:
    return str(logged).strip().lower() in _ROLES


def normal_messages(messages: Any) -> list[Json]:
    """The messages as `sessions.schema` has them. There may be more, since each tool result becomes a message."""
    messages = decoded(messages)
    if not isinstance(messages, list):
        raise RecordError("messages: not a list")
    normal: list[Json] = []
    for index, message in enumerate(messages):
        try:
            _append_normal(message, normal)
        except RecordError as error:
            raise RecordError(f"messages[{index}]: {error}") from None
    for index, message in enumerate(normal):
        if message["role"] == "assistant" and parsing.CALL_TAG in (message["content"] or ""):
            following = normal[index + 1] if index + 1 < len(normal) else None
            _read_tagged_calls(message, following)
    return normal


def _append_normal(message: Any, normal: list[Json]) -> None:
    """Add one logged message to `normal`, together with any tool results that were among its parts."""
    if not isinstance(message, dict):
        message = decoded(message)
        if not isinstance(message, dict):
            raise RecordError("not an object")
    if "role" not in message or "additional_kwargs" in message:
        message = langchain.as_chat(message)
    logged_role = str(message.get("role"))
    role = _ROLES.get(logged_role) or _ROLES.get(logged_role.strip().lower(), logged_role)
    message["role"] = role
    if "parts" in message and not message.get("content"):
        message["content"] = typed_parts(message.pop("parts"))
    if "content" not in message:
        message["content"] = take(message, "text", "value")

    results: list[Json] = []
    content = message["content"]
    if content is not None and not isinstance(content, str):
        for result in spread_parts(message):
            results += normal_messages([result])
        if results and not (message["content"] or message.get("other_parts") or message.get("tool_calls")):
            # The message only carried the results, as Anthropic's do. The first of them inherits its other fields.
            results[0].update({key: value for key, value in message.items() if key not in results[0]})
            normal += results
            return

    if not _PLAIN_KEYS.issuperset(message):
        _read_other_keys(message)
    if role == "assistant":
        if isinstance(message["content"], str):
            _read_thinking(message)
        if "tool_calls" in message:
            _read_calls(message)
        normal.append(message)
        normal += results
    else:
        if message.pop("tool_calls", None):
            raise _misplaced("tool_calls", role)
        normal += results
        normal.append(message)


def _misplaced(field: str, role: str) -> RecordError:
    if role not in _ROLES:  # It could be any text, and errors quote none.
        role = "unknown role's"
    return RecordError(f"`{field}` is on a {role} message; move it to the assistant's turn")


def _read_other_keys(message: Json) -> None:
    """Check the labels, and read a turn's other spellings of its reasoning, its call, its content and its weight."""
    for field in _OPTIONAL_KEYS.intersection(message):
        value = message[field]
        if value is None or (isinstance(value, str) and not value.strip()):
            del message[field]
    _check_labels(message)
    if message["role"] != "assistant":
        return
    for field in ("reasoning", "thinking"):
        if "reasoning_content" not in message and isinstance(message.get(field), str) and message[field]:
            message["reasoning_content"] = message.pop(field)
    if "function_call" in message and not message.get("tool_calls"):
        message["tool_calls"] = [message.pop("function_call")]
    if not message["content"] and message.get("refusal"):
        message["content"] = message["refusal"]
    if is_masked(message) or is_cut_off(message):
        message["weight"] = 0


def _check_labels(message: Json) -> None:
    """A label that is in the wrong place would otherwise be ignored without a word."""
    for field in ("hint", "is_bad_turn", "faulty_span"):
        if field not in message:
            continue
        if message["role"] != "assistant" and message[field]:
            raise _misplaced(field, message["role"])
        if field != "is_bad_turn" and not is_true(message.get("is_bad_turn")):
            raise RecordError(f'`{field}` is on a turn that is not flagged; add "is_bad_turn": true or remove it')


def _read_thinking(turn: Json) -> None:
    """Move thinking from the start of the content to `reasoning_content`."""
    content = turn["content"]
    length = parsing.thinking_length(content, may_be_open="reasoning_content" not in turn)
    if not length:
        return
    turn["content"] = content[length:].lstrip("\n")
    thought = parsing.without_thinking_tags(content[:length])
    if thought.strip():
        turn.setdefault("reasoning_content", thought)


def _read_calls(turn: Json) -> None:
    calls = decoded(turn["tool_calls"])
    if calls:
        turn["tool_calls"] = [_normal_call(call) for call in as_list(calls)]
    else:
        del turn["tool_calls"]


def _normal_call(call: Any) -> Json:
    if not isinstance(call, dict):
        call = decoded(call)
        if not isinstance(call, dict):
            raise RecordError("tool_calls: a call is not an object")
    if not isinstance(call.get("function"), dict):  # The name and the arguments are beside the id, or under `custom`.
        holder = call.pop("custom", call)
        name = take(holder, "name", "function_name", "toolName")
        call["function"] = {"name": name, "arguments": take(holder, "arguments", "input", "args")}
        call["id"] = take(call, "call_id", "tool_call_id", "toolCallId", "id")
        call["type"] = "function"
    function = call["function"]
    arguments = as_text(function.get("arguments"))
    function["arguments"] = "{}" if arguments.strip() in _NO_ARGUMENTS else arguments
    call["type"] = call.get("type") or "function"
    return call


def _read_tagged_calls(turn: Json, following: Json | None) -> None:
    """Move calls from the content, where a server that did not parse them leaves them, to `tool_calls`."""
    if "tool_calls" in turn:
        return
    is_answered = following is not None and _is_result(following)
    if not (is_answered or parsing.is_meant_as_call(turn["content"], is_last=following is None)):
        return
    written = parsing.tagged_calls(turn["content"])
    if written:
        turn["content"] = written.words or None
        turn["tool_calls"] = [_normal_call(call) for call in written.calls]
    elif is_answered:  # It was a call, and as text it would teach the model to spell the tag out.
        turn["weight"] = 0


def _is_result(message: Json) -> bool:
    if message["role"] == "tool":
        return True
    return (message["content"] or "").lstrip().startswith(parsing.RESULT_TAG)


def pair_results(messages: list[Json]) -> None:
    """Give ids to calls that have none, and to the results that answer them, by name or else in order."""
    unanswered: list[Json] = []
    for index, message in enumerate(messages):
        if "tool_calls" in message:
            unanswered = message["tool_calls"]
            for number, call in enumerate(unanswered):
                if call.get("id") in (None, ""):
                    call["id"] = f"c{index:05}{number:03}"  # Mistral's templates insist on nine letters or digits.
                else:
                    call["id"] = str(call["id"])
        elif message["role"] == "tool" and unanswered:
            call_id = message.get("tool_call_id")
            if call_id is None:
                call_id = _call_answered_by(message, unanswered)["id"]
            call_id = str(call_id)
            message["tool_call_id"] = call_id
            unanswered = [call for call in unanswered if call["id"] != call_id]


def _call_answered_by(result: Json, unanswered: list[Json]) -> Json:
    for call in unanswered:
        if call["function"].get("name") == result.get("name"):
            return call
    return unanswered[0]
