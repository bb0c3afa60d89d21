"""Compare a text before and after an edit."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rwx_lightning.extras import needing_extra

_MAX_CHARACTERS = 20_000  # Past this, a diff by characters takes too long and says too little.
_WORD_WITH_SPACE = re.compile(r"\s*\S+|\s+")


def load_differ() -> Any:
    """RapidFuzz's diff by insertions and deletions. Only collecting needs the package, so it is imported late."""
    with needing_extra("review", "action=collect"):
        import rapidfuzz

    return rapidfuzz.distance.Indel


def diff_blocks(old: list[str], new: list[str]) -> list[Any]:
    """Each block has a `tag`, such as "equal", and two ranges: `src_start:src_end` and `dest_start:dest_end`."""
    return list(load_differ().opcodes(old, new))


def runs(old: str, new: str, by_character: bool) -> Iterator[tuple[str, str]]:
    """An edit as runs of kept, deleted and inserted text, each after the name of the HTML element that shows it."""
    if by_character and len(old) + len(new) <= _MAX_CHARACTERS:
        old_pieces = list(old)
        new_pieces = list(new)
    else:
        old_pieces = _WORD_WITH_SPACE.findall(old)
        new_pieces = _WORD_WITH_SPACE.findall(new)
    for is_kept, group in groupby(diff_blocks(old_pieces, new_pieces), lambda block: block.tag == "equal"):
        blocks = list(group)
        old_text = "".join(old_pieces[blocks[0].src_start : blocks[-1].src_end])
        new_text = "".join(new_pieces[blocks[0].dest_start : blocks[-1].dest_end])
        if is_kept:
            yield "span", old_text
            continue
        if old_text:
            yield "del", old_text
        if new_text:
            yield "ins", new_text
