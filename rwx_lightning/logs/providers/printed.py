"""Messages that an instrumentation printed as text, where it should have serialised them."""

import ast
import re
from itertools import pairwise

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError

_MESSAGE_FIELDS = ("role", "content", "name", "tool_call_id", "tool_calls", "reasoning_content", "tool_call_error")
_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(?P<opens>[(\[{])|(?P<closes>[)\]}])|\b(?P<field>\w++)=""", re.DOTALL
)
# Such as `ChatCompletion(id='c')`, `role='user' content=''`, `{'id': 'c'}` or `<Stream object at 0x1>`.
_PYTHON_OBJECT = re.compile(
    r"\[?(?:[A-Z]\w*+(?:\[\w++\])?\(\w++=|\{'\w++': |<[\w.]++ object |(?:role|content|id|model)=['\"])"
)
_SPEAKER = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


def is_python_object(text: str) -> bool:
    return bool(_PYTHON_OBJECT.match(text))


def message_of(text: str) -> Json:
    """A pydantic model as `str` prints it, which is how Agno's traces have it: `role='user' content='Hi' name=None`."""
    depth = 0
    names = []
    for token in _TOKEN.finditer(text):
        if token["opens"]:
            depth += 1
        elif token["closes"]:
            depth -= 1
        elif token["field"] and depth == 0:
            names.append(token)

    message = {}
    for name, following in pairwise([*names, None]):
        if name and name["field"] in _MESSAGE_FIELDS:
            end = following.start() if following else len(text)
            message[name["field"]] = _literal(text[name.end() : end])
    message["is_error"] = message.pop("tool_call_error", None)
    return {key: value for key, value in message.items() if value is not None}


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        raise RecordError("a message was logged as a printed Python object") from None


def is_dialogue(logged: object) -> bool:
    """OpenLIT joins a request's messages into one text, each after its role: `system: Be brief.\\nuser: Hi`."""
    return isinstance(logged, str) and bool(_SPEAKER.match(logged))


def messages_of(dialogue: str) -> list[Json]:
    _, *pieces = _SPEAKER.split(dialogue)
    roles = pieces[::2]
    texts = pieces[1::2]
    if "tool" in roles:
        raise RecordError("the prompt was logged as one text, without its tool calls")
    return [{"role": role, "content": text.removesuffix("\n")} for role, text in zip(roles, texts, strict=True)]
