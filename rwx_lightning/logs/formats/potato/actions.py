"""A turn as text that a person can edit, and back. That text is an action: the turn's words, then a line for each call.

    One moment.
    search({"query": "weather"})

A person may also write a call as `search(query="weather")`, or as `{"name": "search", "arguments": {...}}`.
"""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from rwx_lightning.sessions.schema import Function, Json, Message
from rwx_lightning.sessions.values import RecordError, as_text, decoded
from rwx_lightning.tool_calls.parsing import CALL_END, CALL_TAG

MAX_CALLS_CHARACTERS = 1_000_000

Parameters = dict[str, list[str]]  # The names of each known tool's arguments, in order.

_UNREADABLE = 'the call cannot be read; write it as name({"key": "value"}) or name(key="value")'
_MISSPELLING_LIKENESS = 0.8  # As difflib measures it. "serach" and "search" have 0.83.
_JSON_WORDS = {"true": True, "false": False, "null": None}
_NAME_KEYS = ("tool", "name", "tool_name")
_ARGUMENTS_KEYS = ("args", "arguments", "params", "parameters", "input")

_CALL_START = re.compile(r"^[ \t]*(?P<name>[\w.:/-]+)\(", re.MULTILINE)
_FENCED_CODE = re.compile(r"```.*?```", re.DOTALL)
_JSON_ARGUMENTS = re.compile(r'\s*\{\s*"')
_ANY_ARGUMENTS = re.compile(r"""\s*([{"')]|[\w\u0300-\u036f]+\s*=)""")  # A literal, no arguments, or `key=`
_BROKEN_CALL = re.compile(
    r"^[{\[<]"  # It opens as JSON or XML does,
    r"|^[\w.]+\(.*\)$"  # or it is all one name(...),
    r'|[({]\s*["{]'  # or arguments open in it,
    r'|["}]\s*[)}]$'  # or close at its end.
)


def action_of(turn: Message) -> str:
    lines = [(turn.content or "").strip()]
    for call in turn.tool_calls or []:
        lines.append(f"{call.function.name}({_legible(call.function.arguments)})")
    return "\n".join(lines).strip()


def _legible(arguments: str) -> str:
    """Arguments on one line and without needless escapes. Broken ones stay as they are."""
    parsed = decoded(arguments)
    if isinstance(parsed, dict):
        return as_text(parsed)
    return arguments


def read_action(action: str, parameters: Parameters, was_call: bool, old_words: str = "") -> tuple[str, list[Function]]:
    """The words and the calls of an action. Raises RecordError if a call cannot be read.

    `was_call` and `old_words` describe the turn before the edit. Where it made a call, more is taken for one. What
    only looked like a call in its words is still text.
    """
    action = action.strip()
    function = _call_as_object(action)
    if function and not _call_as_object(old_words) and (was_call or function.name in parameters):
        return "", [function]

    starts = _new_call_starts(action, old_words, parameters, was_call)
    if not starts:
        new_words = action.removeprefix(old_words.strip())
        if was_call and _BROKEN_CALL.search(new_words):
            raise RecordError(_UNREADABLE)
        return action, []

    first_offset, *later_offsets = (start.start() for start in starts)
    functions = []
    for start, stop in zip(starts, [*later_offsets, len(action)], strict=True):
        after_bracket = action[start.end() : stop].rstrip()
        functions.append(_read_call(start["name"], after_bracket, parameters))
    return action[:first_offset].strip(), functions


def _new_call_starts(action: str, old_words: str, parameters: Parameters, was_call: bool) -> list[re.Match[str]]:
    """Where calls start, except for as many of each name as the old words already had as text."""
    quoted = Counter(start["name"] for start in _call_starts(old_words, parameters, was_call))
    starts = []
    for start in _call_starts(action, parameters, was_call):
        if quoted[start["name"]]:
            quoted[start["name"]] -= 1
        else:
            starts.append(start)
    return starts


def _call_starts(text: str, parameters: Parameters, was_call: bool) -> Iterator[re.Match[str]]:
    """Outside code fences, a known tool's name starts a call. So does any name before what looks like arguments.

    Where the turn made no call, those must be JSON, unless the name is nearly that of a tool.
    """
    without_code = _FENCED_CODE.sub(lambda code: " " * len(code[0]), text)
    for start in _CALL_START.finditer(without_code):
        name = start["name"]
        arguments = _ANY_ARGUMENTS if was_call or _is_misspelt(name, parameters) else _JSON_ARGUMENTS
        if name in parameters or arguments.match(text, start.end()):
            yield start


def _is_misspelt(name: str, parameters: Parameters) -> bool:
    return bool(get_close_matches(name, parameters, cutoff=_MISSPELLING_LIKENESS))


def _read_call(name: str, after_bracket: str, parameters: Parameters) -> Function:
    if not after_bracket.endswith(")") or len(after_bracket) > MAX_CALLS_CHARACTERS:
        raise RecordError(_UNREADABLE)
    written = after_bracket.removesuffix(")")
    try:
        arguments = decoded(written)
        if not isinstance(arguments, dict):
            arguments = _python_arguments(written, parameters.get(name, []))
        return Function(name=name, arguments=json.dumps(arguments, ensure_ascii=False, allow_nan=False))
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        raise RecordError(_UNREADABLE) from None


class _JsonWords(ast.NodeTransformer):
    """Makes constants of `true`, `false` and `null`, which Python parses as variables."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in _JSON_WORDS:
            return ast.Constant(_JSON_WORDS[node.id])
        return node


def _python_arguments(written: str, names_in_order: list[str]) -> Json:
    """Arguments that are written as in Python, by position or by name. They are parsed, and never run."""
    with warnings.catch_warnings(action="ignore"):
        expression = ast.parse(f"f({written})", mode="eval").body
    call = _JsonWords().visit(expression)
    by_position = [ast.literal_eval(value) for value in call.args]
    if len(by_position) == 1 and isinstance(by_position[0], dict) and not call.keywords:
        return by_position[0]
    if not isinstance(call.func, ast.Name):
        raise ValueError("there is more than one pair of brackets")

    arguments = dict(zip(names_in_order[: len(by_position)], by_position, strict=True))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in arguments:
            raise ValueError("an argument is unpacked, or given twice")
        arguments[keyword.arg] = ast.literal_eval(keyword.value)
    return arguments


def _call_as_object(action: str) -> Function | None:
    """The call, if the whole action is one JSON object that names a tool."""
    call: Any = decoded(action.removeprefix(CALL_TAG).removesuffix(CALL_END))
    if not isinstance(call, dict):
        return None
    if isinstance(call.get("function"), dict):
        call = call["function"]
    names = [call[key] for key in _NAME_KEYS if isinstance(call.get(key), str)]
    if not names:
        return None
    name = names[0]

    for key in _ARGUMENTS_KEYS:
        if key in call:
            return Function(name=name, arguments=as_text(decoded(call[key])))
    if "name" in call:  # With no arguments beside it, `{"name": "Kim"}` is only data.
        return None
    # In `{"tool": "search", "query": "weather"}`, the other fields are the arguments.
    arguments = {key: value for key, value in call.items() if value is not name}
    return Function(name=name, arguments=as_text(arguments))
