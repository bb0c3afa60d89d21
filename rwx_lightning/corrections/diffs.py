"""Compare a text before and after an edit."""

import re
from itertools import groupby
from typing import Any, NamedTuple

from rwx_lightning.extras import needing_extra

_MAX_CHARACTERS = 10_000  # Past this, a diff by characters takes too long and says too little.
_MIN_LIKENESS = 0.65  # Unrelated sentences share about half of their characters, in order.
_WORD_WITH_SPACE = re.compile(r"\s*\S+|\s+")


class Run(NamedTuple):
    """Text that was kept, deleted or inserted."""

    tag: str  # The HTML element that shows it: span, del or ins.
    text: str


class _Stretch(NamedTuple):
    """A part of a text, before and after the edit."""

    old: str
    new: str

    @property
    def is_kept(self) -> bool:
        return self.old == self.new

    @property
    def length(self) -> int:
        return max(len(self.old), len(self.new))


def load_differ() -> Any:
    """RapidFuzz's diff by insertions and deletions. Only collecting needs the package, so it is imported late."""
    with needing_extra("review", "action=collect"):
        import rapidfuzz

    return rapidfuzz.distance.Indel


def diff_blocks(old: list[str], new: list[str]) -> list[Any]:
    """Each block has a `tag`, such as "equal", and two ranges: `src_start:src_end` and `dest_start:dest_end`."""
    return list(load_differ().opcodes(old, new))


def word_runs(old: str, new: str) -> list[Run]:
    """An edit by whole words. A rewritten passage is shown as its old text and then its new one."""
    return _runs(_stretches(_WORD_WITH_SPACE.findall(old), _WORD_WITH_SPACE.findall(new)))


def character_runs(old: str, new: str) -> list[Run]:
    """The same, except that a change which keeps most of its characters, as of a typo or an id, shows just the rest."""
    stretches = []
    for stretch in _stretches(_WORD_WITH_SPACE.findall(old), _WORD_WITH_SPACE.findall(new)):
        if _is_slight(stretch):
            stretches += _stretches(list(stretch.old), list(stretch.new))
        else:
            stretches.append(stretch)
    return _runs(stretches)


def _is_slight(stretch: _Stretch) -> bool:
    if stretch.is_kept or stretch.length > _MAX_CHARACTERS:
        return False
    return load_differ().normalized_similarity(stretch.old, stretch.new) >= _MIN_LIKENESS


def _stretches(old_pieces: list[str], new_pieces: list[str]) -> list[_Stretch]:
    """Kept and changed stretches in turn. What is kept only by chance, as a "the" in a new sentence, is changed too."""
    stretches: list[_Stretch] = []
    for _, group in groupby(diff_blocks(old_pieces, new_pieces), lambda block: block.tag == "equal"):
        blocks = list(group)
        old_text = "".join(old_pieces[blocks[0].src_start : blocks[-1].src_end])
        new_text = "".join(new_pieces[blocks[0].dest_start : blocks[-1].dest_end])
        stretches.append(_Stretch(old_text, new_text))
        while len(stretches) >= 3 and _is_kept_by_chance(*stretches[-3:]):
            old_parts, new_parts = zip(*stretches[-3:], strict=True)
            stretches[-3:] = [_Stretch("".join(old_parts), "".join(new_parts))]
    return stretches


def _is_kept_by_chance(before: _Stretch, middle: _Stretch, after: _Stretch) -> bool:
    return middle.is_kept and middle.length <= min(before.length, after.length)


def _runs(stretches: list[_Stretch]) -> list[Run]:
    runs = []
    for stretch in stretches:
        if stretch.is_kept:
            runs.append(Run("span", stretch.old))
        else:
            runs += [Run("del", stretch.old), Run("ins", stretch.new)]
    return [run for run in runs if run.text]
