"""Read what a server left unparsed in a message's text: thinking, tool calls and tool results.

Text that only talks of them, such as "Cut at `</think>`", stays text.
"""

import re
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import from_json

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, json_at

_THINK_TAG = "<think>"
_THINK_END = "</think>"
CALL_TAG = "<tool_call>"
CALL_END = "</tool_call>"
RESULT_TAG = "<tool_response>"
_RESULT_END = "</tool_response>"

_TAGS_TRIED = 100  # Trying one scans the text before it, so all of them could take quadratic time.
_NEARBY = 40  # The characters on each side of a tag that say how it is used.
_SENTENCE_END = re.compile(r"""(?:\A|\n|[\w)\]}"'`*$][.!?…]|[\u3002\uff01\uff1f])[ \t]*\Z""")
_SENTENCE_GOES_ON = re.compile(r"[ \t]+[a-z]|[,.;:/)]")
_WORD_END = re.compile(r"""[\w)\]}"'`*$]\Z""")
_ANSWER_START = re.compile(r"""\Z|\r?\n|\w|<tool_call>|\[?\{\s*"|\*\*|#+ """)

_BROKEN_CALL = re.compile(
    r'\s*\{\s*"name"\s*:\s*"(?P<name>[^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*(?P<arguments>.*)', re.DOTALL
)
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"(?:name|arguments|parameters|id|type)"')
_FENCE = re.compile(r"```(?:json)?")


class WrittenCalls(NamedTuple):
    """A turn's text, taken apart into its calls and its other words."""

    words: str  # Whatever stood before, between and after the calls.
    calls: list[Json]  # Each has a `name` and `arguments`.


def _line_before(text: str, position: int) -> str:
    line_start = text.rfind("\n", 0, position) + 1
    return text[line_start:position]


def _is_in_code(text: str, position: int) -> bool:
    """Whether the position is inside a fenced block, or between backticks on one line."""
    is_fence_open = text.count("```", 0, position) % 2 == 1
    if is_fence_open and text.find("```", position) >= 0:
        return True
    is_backtick_open = _line_before(text, position).count("`") % 2 == 1
    rest_of_line = text[position:].partition("\n")[0]
    return is_backtick_open and "`" in rest_of_line


def _ends_thinking(text: str, tag: re.Match[str]) -> bool:
    """A tag that ends the thinking stands between two statements. One inside a statement is being talked about."""
    before = text[max(0, tag.start() - _NEARBY) : tag.start()]
    after = text[tag.end() : tag.end() + _NEARBY]
    if _SENTENCE_END.search(before):
        is_between = not _SENTENCE_GOES_ON.match(after)
    else:
        is_between = bool(_WORD_END.search(before) and _ANSWER_START.match(after))
    return is_between and not _is_in_code(text, tag.start())


def thinking_length(text: str, may_be_open: bool = True) -> int:
    """How many characters at the start of the text are thinking, with its tags.

    Some templates write `<think>` into the prompt, so that the text has only `</think>`. `may_be_open` allows for that.
    """
    if "think>" not in text:
        return 0
    is_opened = text.lstrip().startswith(_THINK_TAG)
    if not (is_opened or may_be_open):
        return 0
    closing_tags = list(islice(re.finditer(_THINK_END, text), _TAGS_TRIED))
    for tag in closing_tags:
        if _ends_thinking(text, tag):
            opens_in_mid_text = not is_opened and _THINK_TAG in text[: tag.end()]
            return 0 if opens_in_mid_text else tag.end()
    if not is_opened:
        return 0
    if closing_tags:
        return closing_tags[0].end()
    return len(text)  # The turn was cut off in mid-thought.


def without_thinking_tags(thinking: str) -> str:
    return thinking.lstrip().removeprefix(_THINK_TAG).removesuffix(_THINK_END).strip("\n")


def _as_call(value: Any) -> Json | None:
    """The value as a call with a `name` and `arguments`, or None if it is not one."""
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    if value.get("arguments") is None:
        value["arguments"] = value.pop("parameters", None)
    return value


def written_call(text: str) -> Json | None:
    """Read a call that is written as `{"name": ..., "arguments": ...}`. Broken arguments are kept as they are."""
    try:
        return _as_call(from_json(text))
    except ValueError:
        broken = _BROKEN_CALL.match(text)
    if broken is None:
        return None
    return {"name": broken["name"], "arguments": broken["arguments"].rstrip().removesuffix("}")}


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _joined(texts: list[str]) -> str:
    """The texts around a turn's calls, one a line. The first keeps the white space that the turn began with."""
    opening, *later = texts
    lines = [opening.rstrip(), *map(str.strip, later)]
    return "\n".join(line for line in lines if line)


def tagged_calls(text: str) -> WrittenCalls | None:
    """Read the calls between `<tool_call>` tags. Returns None unless every tag holds one.

    A call that was cut off stays text, since a template would finish it with tokens that the model never wrote.
    """
    _, _, after_first_tag = text.partition(CALL_TAG)
    if CALL_END not in text and _is_json(after_first_tag):
        text += CALL_END  # The server stopped at this tag, and left it out.
    opening, *blocks = text.split(CALL_TAG)
    texts = [opening]
    calls = []
    for block in blocks:
        if block.count(CALL_END) != 1:
            return None
        inside, after = block.split(CALL_END)
        call = written_call(inside.rstrip())
        if call is None:
            return None
        calls.append(call)
        texts.append(after)
    return WrittenCalls(_joined(texts), calls)


def is_meant_as_call(text: str, is_last: bool) -> bool:
    """Whether a text with a `<tool_call>` that no result answers makes a call, rather than showing one.

    It does if it ends with the call. With words after the call, it does only if the log stops at this turn (`is_last`),
    which explains why there is no result.
    """
    if text.rstrip().endswith(CALL_END):
        return True
    if not is_last or CALL_END not in text:
        return False
    start = text.index(CALL_TAG)
    starts_line = not _line_before(text, start).strip()
    return starts_line and not _is_in_code(text, start)


def bare_calls(text: str) -> WrittenCalls:
    """Read the calls that stand as JSON, with no tags, in a text that is known to hold some."""
    texts: list[str] = []
    calls: list[Json] = []
    words_start = 0
    search_start = 0
    while json_start := _JSON_START.search(text, search_start):
        calls_here, json_end = _calls_at(text, json_start.start())
        if calls_here:
            texts.append(text[words_start : json_start.start()])
            calls += calls_here
            words_start = json_end
        search_start = json_end
    texts.append(text[words_start:])
    unfenced = [_FENCE.sub("", words) for words in texts]
    return WrittenCalls(_joined(unfenced), calls)


def _calls_at(text: str, start: int) -> tuple[list[Json], int]:
    """The calls that the JSON at `start` holds, and where it ends. Broken JSON runs to the end of the text."""
    try:
        value, end = json_at(text, start)
        is_broken = text.startswith("}", end)  # It has a bracket too many.
    except ValueError:
        is_broken = True
    if is_broken:
        call = written_call(text[start:].rstrip())
        if call is None:
            return [], len(text)
        return [call], len(text)

    candidates = as_list(value)
    is_among_words = text[:start].strip() or text[end:].strip()
    if is_among_words:  # There, an object with just a name may be anything.
        candidates = list(filter(_has_arguments, candidates))
    return [call for call in map(_as_call, candidates) if call], end


def _has_arguments(value: Any) -> bool:
    return isinstance(value, dict) and ("arguments" in value or "parameters" in value)


def tagged_results(text: str) -> list[str] | None:
    """Split a text into the results between its `<tool_response>` tags. Returns None if it has no such result."""
    if _RESULT_END not in text:
        return None
    parts = re.split(f"{RESULT_TAG}|{_RESULT_END}", text)
    return [part.strip("\n") for part in parts if part.strip()]


def without_result_tags(text: str) -> str:
    return text.removeprefix(RESULT_TAG).removesuffix(_RESULT_END)
