"""Recognise a failed tool result by its text. Text can show that a call failed, but never that it worked."""

import re
from collections.abc import Mapping
from typing import Any

from rwx_lightning.sessions.schema import Message, Session, ToolCall
from rwx_lightning.sessions.values import as_text, decoded
from rwx_lightning.tool_calls.parsing import without_result_tags

# The setting `error_pattern`: what a failure looks like, by tool. None means that no text of that tool is a failure.
Patterns = Mapping[str, re.Pattern[str] | None]
_OTHER_TOOLS = "default"  # The key of the pattern for the tools that have none of their own.

# A field of a result that looks failed, but that `error_pattern` let pass. Later commands then leave it unmarked too.
OVERRIDDEN = "error_overridden"
NO_FAILURE_SEEN = "error_pattern: no tool result has a status or looks like an error; say what one looks like."

_LEADING_ERROR = re.compile(
    r"""
    (?! (?i: \s*error: [ ]*(?:none|null|false|0)\s*$ ) )  # Not `error: none`.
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
TRACEBACK = "Traceback (most recent call last):"
_LINES_AFTER_FRAMES = 4  # The exception's message, and a shell's note of the exit code.
_MAY_REPORT = re.compile(r'rror|"success"|"ok"|[Ff]ail')  # Most results are JSON, and few are worth parsing.
_NOT_SET = ("", "none", "null", "false", "0", "ok", "success", "no error", "n/a")


def looks_failed(text: str) -> bool:
    """Whether a result has an ordinary form of failure: a leading `Error`, a traceback, or JSON that reports one."""
    text = without_result_tags(text)
    if _LEADING_ERROR.match(text):
        return True
    if TRACEBACK in text:
        if _ends_in_traceback(text):
            return True
    elif not _MAY_REPORT.search(text):
        return False
    fields = decoded(text)
    return isinstance(fields, dict) and _reports_failure(fields)


def _ends_in_traceback(text: str) -> bool:
    """Whether a traceback starts or ends the text. One in the middle is likely part of a log that the tool fetched."""
    before, heading, after = text.rpartition(TRACEBACK)
    if not heading:
        return False
    line_before_heading = before.rpartition("\n")[2]
    if line_before_heading.lstrip().startswith(("{", "[{")):  # It is a value in JSON, so its key decides.
        return False
    if text.lstrip().startswith(TRACEBACK):
        return True
    unindented_lines = [line for line in after.splitlines() if line[:1].strip()]
    return "\n" in after and len(unindented_lines) <= _LINES_AFTER_FRAMES


def _reports_failure(fields: dict[str, Any]) -> bool:
    if any(_is_set(fields.get(key)) for key in ("error", "Error", "is_error", "isError")):
        return True
    if isinstance(fields.get("errors"), list) and _is_set(fields["errors"]) and not fields.get("data"):
        return True
    if fields.get("success") is False or fields.get("ok") is False:
        return True
    if fields.keys() == {"name", "content"}:  # Hermes wraps a result so.
        return looks_failed(as_text(fields["content"]))
    if fields.get("status") == "error":
        return True
    return any(_ends_in_traceback(str(fields.get(key))) for key in ("stderr", "output", "traceback"))


def _is_set(error: Any) -> bool:
    if isinstance(error, dict):
        return any(map(_is_set, error.values()))
    if isinstance(error, list):
        return any(map(_is_set, error))
    if isinstance(error, str):
        return error.strip().lower() not in _NOT_SET
    return isinstance(error, int) and error != 0  # A fraction is a measurement, not a code.


def _tool_of(call: ToolCall | None, result: Message) -> str:
    if call:
        return call.function.name
    return result.name or ""


def _is_covered(tool: str, patterns: Patterns) -> bool:
    """Whether `error_pattern` replaces the ordinary forms for this tool."""
    return tool in patterns or _OTHER_TOOLS in patterns


def _pattern_for(tool: str, patterns: Patterns) -> re.Pattern[str] | None:
    return patterns.get(tool, patterns.get(_OTHER_TOOLS))


def mark_failures(session: Session, patterns: Patterns) -> bool:
    """Set `is_error` on the failed results that have no status. Returns whether any result changed."""
    has_changed = False
    for _, call, result in session.results():
        if result.is_error is not None:
            continue
        text = result.content or ""
        tool = _tool_of(call, result)
        is_ordinary_failure = looks_failed(text) and not getattr(result, OVERRIDDEN, False)
        if _is_covered(tool, patterns):
            pattern = _pattern_for(tool, patterns)
            has_failed = bool(pattern and pattern.search(text))
        else:
            has_failed = is_ordinary_failure

        if has_failed:
            result.is_error = True
            has_changed = True
        elif is_ordinary_failure:
            setattr(result, OVERRIDDEN, True)
            has_changed = True
    return has_changed


def counted_results(session: Session, patterns: Patterns) -> list[tuple[ToolCall | None, Message]]:
    """The results that an error rate is taken over: those with a status, and those checked for a failure's text.

    Where a session records its successes, a result with no status is unknown, unless `error_pattern` covers its tool.
    """
    results = list(session.results())
    records_successes = any(result.is_error is False for _, _, result in results)
    counted = []
    for _, call, result in results:
        tool = _tool_of(call, result)
        if result.is_error is not None:
            is_counted = True
        elif _is_covered(tool, patterns):
            is_counted = _pattern_for(tool, patterns) is not None
        else:
            is_counted = not records_successes
        if is_counted:
            counted.append((call, result))
    return counted
