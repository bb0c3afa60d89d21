"""Print one session's tokens in colour."""

from itertools import cycle, groupby

from rich.text import Text

from rwx_lightning.console import console, printable, tell
from rwx_lightning.previewing.colouring import CUT, HINT, NOTE
from rwx_lightning.previewing.listing import Listing
from rwx_lightning.previewing.recipe import CHOSEN, REJECTED
from rwx_lightning.routing.turns import Treatment

_STYLES = {
    Treatment.IMITATE: "green",
    Treatment.CORRECT: "red",
    Treatment.CONTEXT: "bright_black",
    CHOSEN: "green",
    REJECTED: "red",
    HINT: "yellow",
    CUT: "magenta",
    NOTE: "italic",
}
_LABEL_WIDTH = 9
_LONG_CONTEXT = 60  # In tokens.
_KEPT_AT_EACH_END = 25  # Of a long context that is shortened.


def show_session(listing: Listing, in_full: bool) -> None:
    tell(f"Session {listing.name}, at {listing.where} ({listing.status})")
    if not in_full:
        tell("Long context is shortened. session=ID shows any session in full.")
    for kind, runs_of_kind in groupby(listing.runs, key=lambda run: run.kind):
        pieces: list[str] = []
        for run in runs_of_kind:
            pieces += run.pieces
        if kind == Treatment.CONTEXT and not in_full:
            pieces = _shortened(pieces)
        elif kind == CUT:
            pieces = ["\n".join(pieces)]  # Each is a turn.
        console.print(_labelled(kind, pieces), soft_wrap=True)


def _shortened(pieces: list[str]) -> list[str]:
    if len(pieces) <= _LONG_CONTEXT:
        return pieces
    left_out = len(pieces) - 2 * _KEPT_AT_EACH_END
    return [*pieces[:_KEPT_AT_EACH_END], f" [... {left_out:,} tokens ...] ", *pieces[-_KEPT_AT_EACH_END:]]


def _labelled(kind: str, pieces: list[str]) -> Text:
    text = Text(kind.ljust(_LABEL_WIDTH), f"bold {_STYLES[kind]}")
    plain = f"not bold {_STYLES[kind]}"
    styles = [plain]
    if kind in (Treatment.IMITATE, Treatment.CORRECT, CHOSEN, REJECTED):
        styles.append(f"{plain} underline")  # Every other target is underlined, to show where the tokens part.
    for piece, style in zip(pieces, cycle(styles)):
        indented = printable(piece, keep="\n").replace("\n", "\n" + " " * _LABEL_WIDTH)
        text.append(indented, style)
    return text
