"""Recognise a failed tool result by its text. Text can show that a call failed, but never that it worked."""

import re
from collections.abc import Mapping
from typing import Any

from rwx_lightning.sessions.schema import Message, Session, ToolCall
from rwx_lightning.sessions.values import as_text, decoded

Patterns = Mapping[str, re.Pattern[str] | None]  # By tool, and under "default" for the others.

# Set where `error_pattern` passed over an ordinary form, so that a later command without it does not mark the result.
OVERRIDDEN = "error_overridden"
NO_FAILURE_SEEN = "error_pattern: no tool result has a status or looks like an error; say what one looks like."

_LEADING_ERROR = re.compile(
    r"""
    (?! (?i: \s*error: [ ]*(?:none|null|false|0)\s*$ ) )
    [\s\[<(*#"'❌]{0,20}
    (?: (?i: (?:(?:tool|mcp|http|api|fatal|internal|unexpected|validation)[ _](?:use_|call[ _]|execution[ _])?)?error )
        (?! [\w/=-] | [.,]\w )  # Not `error.log`, `errors` or `error-free`.
        (?! (?i: [ ](?:rate|count|budget|bar|margin|log|handling|report|summary)s?\b ) )
      | (?:\w+\.){0,8} (?:[A-Z]\w{0,80})? (?:Error|Exception) (?: :\s | \( | \s*$ )  # `KeyError: 'id'`
      | Exception[ ]in[ ]thread
      | (?i: failed[ ]to[ ] )
      | (?i: an[ ](?:unexpected[ ])?error[ ](?:has[ ])?occurred )
      | \{'error':[ ](?: ['"]\w | \{' | True )  # A dictionary that Python printed.
    )
    """,
    re.VERBOSE,
)
_TRACEBACK = "Traceback (most recent call last):"
_LINES_AFTER_FRAMES = 4  # The exception's message, and a shell's note of the exit code.
_MAY_REPORT = re.compile(r'rror|"success"|"ok"|[Ff]ail')
_NOT_SET = ("", "none", "null", "false", "0", "ok", "success", "no error", "n/a")


def looks_failed(text: str) -> bool:
    """The ordinary forms: a leading `Error`, a JSON object whose `error` is set, and a traceback."""
    text = text.removeprefix("<tool_response>").removesuffix("</tool_response>")
    has_traceback = _TRACEBACK in text
    if _LEADING_ERROR.match(text) or (has_traceback and _ends_in_traceback(text)):
        return True
    # Most results are JSON, and few are worth parsing.
    fields = decoded(text) if has_traceback or _MAY_REPORT.search(text) else None
    return isinstance(fields, dict) and _reports_failure(fields)


def _ends_in_traceback(text: str) -> bool:
    """One in the middle of a text is more likely part of a log or a page that the tool fetched."""
    before, found, after = text.rpartition(_TRACEBACK)
    if not found or before.rpartition("\n")[2].lstrip().startswith(("{", "[{")):
        return False
    unindented = [line for line in after.splitlines() if line[:1].strip()]
    return text.lstrip().startswith(_TRACEBACK) or ("\n" in after and len(unindented) <= _LINES_AFTER_FRAMES)


def _reports_failure(fields: dict[str, Any]) -> bool:
    if any(_is_set(fields.get(key)) for key in ("error", "Error", "is_error", "isError")):
        return True
    if isinstance(fields.get("errors"), list) and _is_set(fields["errors"]) and not fields.get("data"):
        return True
    if fields.get("success") is False or fields.get("ok") is False:
        return True
    if fields.keys() == {"name", "content"}:  # Hermes wraps a result so.
        return looks_failed(as_text(fields["content"]))
    streams = (fields.get(key) for key in ("stderr", "output", "traceback"))
    return fields.get("status") == "error" or any(_ends_in_traceback(str(stream)) for stream in streams)


def _is_set(error: Any) -> bool:
    if isinstance(error, dict):
        return any(map(_is_set, error.values()))
    if isinstance(error, list):
        return any(map(_is_set, error))
    if isinstance(error, str):
        return error.strip().lower() not in _NOT_SET
    return isinstance(error, int) and error != 0  # A fraction is a measurement, not a code.


def _tool_of(call: ToolCall | None, result: Message) -> str:
    return (call.function.name if call else result.name) or ""


def _pattern_for(patterns: Patterns, call: ToolCall | None, result: Message) -> re.Pattern[str] | None:
    return patterns.get(_tool_of(call, result), patterns.get("default"))


def mark_failures(session: Session, patterns: Patterns) -> bool:
    """Set `is_error` on the failed results that have no status. Returns whether any result changed."""
    has_changed = False
    for _, call, result in session.results():
        if result.is_error is not None:
            continue
        text = result.content or ""
        has_failed = is_ordinary_failure = looks_failed(text) and not getattr(result, OVERRIDDEN, False)
        if patterns.keys() & {"default", _tool_of(call, result)}:
            pattern = _pattern_for(patterns, call, result)
            has_failed = bool(pattern and pattern.search(text))
        if has_failed:
            result.is_error = True
        elif is_ordinary_failure:
            setattr(result, OVERRIDDEN, True)
        has_changed |= has_failed or is_ordinary_failure
    return has_changed


def counted_results(session: Session, patterns: Patterns) -> list[tuple[ToolCall | None, Message]]:
    """The results that an error rate is taken over: those with a status, and those checked for a failure's text.

    Where a session records its successes, a result with no status is unknown, unless `error_pattern` covers its tool.
    """
    results = [(call, result) for _, call, result in session.results()]
    counts_all = "default" not in patterns and not any(result.is_error is False for _, result in results)
    return [
        (call, result)
        for call, result in results
        if (counts_all and _tool_of(call, result) not in patterns)
        or result.is_error is not None
        or _pattern_for(patterns, call, result)
    ]
