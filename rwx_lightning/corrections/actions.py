"""A turn as text that a person can edit, and back: its words, then a line for each call, `name({"key": "value"})`."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rwx_lightning.sessions.schema import Function, Json, Message
from rwx_lightning.sessions.values import RecordError, as_text, decoded

MAX_CALLS_CHARACTERS = 1_000_000

_CALL_START = re.compile(r"^[ \t]*([\w.:/-]+)\(", re.MULTILINE)
_FENCED = re.compile(r"```.*?```", re.DOTALL)
_OBJECT, _ARGUMENTS = re.compile(r'\s*\{\s*"'), re.compile(r"""\s*([{"')]|[\w\u0300-\u036f]+\s*=)""")
_UNREADABLE = 'the call cannot be read; write it as name({"key": "value"}) or name(key="value")'
_JSON_WORDS = {"true": True, "false": False, "null": None}


def action_of(turn: Message) -> str:
    calls = [f"{call.function.name}({_legible(call.function.arguments)})" for call in turn.tool_calls or []]
    return "\n".join([(turn.content or "").strip(), *calls]).strip()


def _legible(arguments: str) -> str:
    return as_text(parsed) if isinstance(parsed := decoded(arguments), dict) else arguments


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _keywords(text: str, order: list[str]) -> Json:
    """Arguments written as in Python. Nothing is run. `order` names those that are given by position."""
    with warnings.catch_warnings(action="ignore"):
        call: Any = _JsonWords().visit(ast.parse(f"f({text})", mode="eval").body)
    values = [ast.literal_eval(value) for value in call.args]
    if len(values) == 1 and isinstance(values[0], dict) and not call.keywords:
        return values[0]
    pairs = [
        *zip(order[: len(values)], values, strict=True),
        *((k.arg, ast.literal_eval(k.value)) for k in call.keywords),
    ]
    if not isinstance(call.func, ast.Name) or len(dict(pairs)) < len(pairs) or None in dict(pairs):
        raise ValueError
    return dict(pairs)


def _function(name: str, text: str, parameters: dict[str, list[str]]) -> Function:
    try:
        if not text.endswith(")") or len(text) > MAX_CALLS_CHARACTERS:
            raise ValueError
        if not isinstance(arguments := decoded(text[:-1]), dict):
            arguments = _keywords(text[:-1], parameters.get(name, []))
        return Function(name=name, arguments=json.dumps(arguments, ensure_ascii=False, allow_nan=False))
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        raise RecordError(_UNREADABLE) from None


def _as_object(action: str) -> Function | None:
    call = decoded(action.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    call = call["function"] if isinstance(call, dict) and isinstance(call.get("function"), dict) else call
    if not isinstance(call, dict):
        return None
    name = next((call[key] for key in ("tool", "name", "tool_name") if isinstance(call.get(key), str)), None)
    keys = [key for key in ("args", "arguments", "params", "parameters", "input") if key in call]
    if name is None or not (keys or "name" not in call):
        return None
    arguments = decoded(call[keys[0]]) if keys else {key: value for key, value in call.items() if value is not name}
    return Function(name=name, arguments=as_text(arguments))


def _starts(text: str, parameters: dict[str, list[str]], was_call: bool) -> Iterator[re.Match[str]]:
    """Outside code fences, a known tool's name starts a call. So does any name before what looks like arguments."""
    for match in _CALL_START.finditer(_FENCED.sub(lambda code: " " * len(code[0]), text)):
        if match[1] in parameters or (_ARGUMENTS if was_call else _OBJECT).match(text, match.end()):
            yield match


def read_action(
    action: str, parameters: dict[str, list[str]], was_call: bool, old_words: str = ""
) -> tuple[str, list[Function]]:
    """Its words and its calls. `parameters` has the argument names of each known tool.

    What looked like a call in `old_words`, the turn's text before the edit, is still text.
    """
    action = action.strip()
    if (function := _as_object(action)) and not _as_object(old_words) and (was_call or function.name in parameters):
        return "", [function]
    quoted, starts = Counter(match[1] for match in _starts(old_words, parameters, was_call)), []
    for match in _starts(action, parameters, was_call):
        quoted[match[1]] -= 1
        starts += [match] if quoted[match[1]] < 0 else []
    if not starts:
        if was_call and re.search(
            r"""^[{\[<]|^[\w.]+\(.*\)$|[({]\s*["{]|["}]\s*[)}]$""", action.removeprefix(old_words.strip())
        ):
            raise RecordError(_UNREADABLE)
        return action, []
    stops = [*(match.start() for match in starts[1:]), len(action)]
    texts = [action[match.end() : stop].rstrip() for match, stop in zip(starts, stops, strict=True)]
    return action[: starts[0].start()].strip(), [
        _function(m[1], t, parameters) for m, t in zip(starts, texts, strict=True)
    ]
