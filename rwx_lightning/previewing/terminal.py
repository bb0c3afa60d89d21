"""Print one session's tokens in colour."""

from itertools import cycle, groupby

from rich.text import Text

from rwx_lightning.console import console, printable, tell
from rwx_lightning.previewing.colouring import HINT, NOTE, Run
from rwx_lightning.routing.turns import Treatment

_STYLES = {
    Treatment.IMITATE: "green",
    Treatment.CORRECT: "red",
    Treatment.CONTEXT: "bright_black",
    HINT: "yellow",
    NOTE: "italic",
}
_LABEL_WIDTH = 9
_LONG_CONTEXT = 60  # In tokens.
_KEPT_AT_EACH_END = 25  # Of a long context that is shortened.


def show_session(session_id: str, runs: list[Run], in_full: bool) -> None:
    heading = f"Session {session_id}"
    if not in_full:
        heading += ", with long context shortened (session=ID shows any in full)"
    tell(heading)
    for kind, runs_of_kind in groupby(runs, key=lambda run: run.kind):
        pieces: list[str] = []
        for run in runs_of_kind:
            pieces += run.pieces
        if kind == Treatment.CONTEXT and not in_full:
            pieces = _shortened(pieces)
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
    if kind in (Treatment.IMITATE, Treatment.CORRECT):
        styles.append(f"{plain} underline")  # Every other target is underlined, to show where the tokens part.
    for piece, style in zip(pieces, cycle(styles)):
        indented = printable(piece, keep="\n").replace("\n", "\n" + " " * _LABEL_WIDTH)
        text.append(indented, style)
    return text
