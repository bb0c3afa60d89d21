"""What a server left unparsed in a turn's text: its thinking and its calls. Text that only talks of them stays text."""

import json
import re
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import from_json

from rwx_lightning.sessions.schema import Json

_THINK, _THINK_END = "<think>", "</think>"
CALL_TAG, _CALL_END = "<tool_call>", "</tool_call>"

_TAGS_TRIED = 100  # Trying one scans the text before it, so all of them could take quadratic time.
_NEARBY = 40  # The characters on each side of a tag that say how it is used.
_SENTENCE_END = re.compile(r"""(?:\A|\n|[\w)\]}"'`*$][.!?…]|[\u3002\uff01\uff1f])[ \t]*\Z""")
_SENTENCE_GOES_ON = re.compile(r"[ \t]+[a-z]|[,.;:/)]")
_WORD_END = re.compile(r"""[\w)\]}"'`*$]\Z""")
_ANSWER_START = re.compile(r"""\Z|\r?\n|\w|<tool_call>|\[?\{\s*"|\*\*|#+ """)

_BROKEN_CALL = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*(.*)', re.DOTALL)
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"(?:name|arguments|parameters|id|type)"')
_FENCE = re.compile(r"```(?:json)?")


class WrittenCalls(NamedTuple):
    words: str  # Whatever stood before, between and after the calls.
    calls: list[Json]


def _is_in_code(text: str, position: int) -> bool:
    """Inside a fenced block, or between backticks on one line."""
    if text.count("```", 0, position) % 2 and text.find("```", position) >= 0:
        return True
    line_start = text.rfind("\n", 0, position) + 1
    rest_of_line = text[position:].partition("\n")[0]
    return text.count("`", line_start, position) % 2 == 1 and "`" in rest_of_line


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
    """How much of the text is thinking, with its tags. If it `may_be_open`, the prompt may have held the first tag."""
    tags = list(islice(re.finditer(_THINK_END, text), _TAGS_TRIED))
    end = next((tag.end() for tag in tags if _ends_thinking(text, tag)), 0)
    if text.lstrip().startswith(_THINK):
        return end or (tags[0].end() if tags else len(text))
    return end if may_be_open and _THINK not in text[:end] else 0


def without_tags(thinking: str) -> str:
    return thinking.lstrip().removeprefix(_THINK).removesuffix(_THINK_END).strip("\n")


def _as_call(value: Any) -> Json | None:
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    if value.get("arguments") is None:
        value["arguments"] = value.pop("parameters", None)
    return value


def written_call(text: str) -> Json | None:
    """A call written as `{"name": ..., "arguments": ...}`. Broken arguments are kept as they are."""
    try:
        return _as_call(from_json(text))
    except ValueError:
        match = _BROKEN_CALL.match(text)
        return {"name": match[1], "arguments": match[2].rstrip().removesuffix("}")} if match else None


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _joined(texts: list[str]) -> str:
    return "\n".join(filter(None, [texts[0].rstrip(), *map(str.strip, texts[1:])]))


def tagged_calls(text: str) -> WrittenCalls | None:
    """The calls between `<tool_call>` tags. None unless every tag holds one.

    A call that was cut off stays text, since a template would finish it with tokens that the model never wrote.
    """
    if _CALL_END not in text and _is_json(text.partition(CALL_TAG)[2]):
        text += _CALL_END  # The server stopped at this tag, and left it out.
    opening, *blocks = text.split(CALL_TAG)
    texts, calls = [opening], []
    for block in blocks:
        inside, is_closed, after = block.rpartition(_CALL_END)
        if not is_closed or _CALL_END in inside or (call := written_call(inside.rstrip())) is None:
            return None
        calls.append(call)
        texts.append(after)
    return WrittenCalls(_joined(texts), calls)


def is_meant_as_call(text: str, is_last: bool) -> bool:
    """Of a text with a tag that no result answers. Unless the log stops there, nothing ran it."""
    if text.rstrip().endswith(_CALL_END):
        return True
    start = text.index(CALL_TAG)
    starts_line = not text[:start].rpartition("\n")[2].strip()
    return is_last and starts_line and _CALL_END in text and not _is_in_code(text, start)


def bare_calls(text: str) -> WrittenCalls:
    """The calls that stand as JSON in a text that is known to hold some."""
    texts: list[str] = []
    calls: list[Json] = []
    read = searched = 0
    while match := _JSON_START.search(text, searched):
        found, searched = _calls_at(text, match.start())
        if found:
            texts.append(text[read : match.start()])
            calls += found
            read = searched
    texts.append(text[read:])
    return WrittenCalls(_joined([_FENCE.sub("", words) for words in texts]), calls)


def _calls_at(text: str, start: int) -> tuple[list[Json], int]:
    """The calls that the JSON at `start` is, if any, and where it ends. Broken JSON runs to the end of the text."""
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        value, end = None, start
    if value is None or text.startswith("}", end):
        broken = written_call(text[start:].rstrip())
        return [broken] if broken else [], len(text)
    listed = value if isinstance(value, list) else [value]
    is_whole_text = not text[:start].strip() and not text[end:].strip()
    # Among words, an object with just a name may be anything.
    calls = [_as_call(one) for one in listed if is_whole_text or _has_arguments(one)]
    return [call for call in calls if call], end


def _has_arguments(value: Any) -> bool:
    return isinstance(value, dict) and ("arguments" in value or "parameters" in value)
