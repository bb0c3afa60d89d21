"""No command writes over a file that it reads, or that it would read if it did not write it."""

from collections.abc import Collection, Mapping
from pathlib import Path

from rwx_lightning.errors import InputError

BAD_RECORD_START = b'{"where": '  # Each line of a `bad_records` file starts so.


def refuse_overwriting(outputs: Mapping[Path, str], inputs: Collection[Path]) -> None:
    """`outputs` maps each file to the setting that names it. A link to an input counts as that input."""
    for output, key in outputs.items():
        if output.is_file() and any(file.is_file() and file.samefile(output) for file in inputs):
            raise InputError(f"{key}: {output} is an input too, and would be lost; name a place outside the input.")


def check_bad_records(path: Path, outputs: Collection[Path]) -> None:
    """Only an earlier list of bad records may be replaced."""
    if path.resolve() in [output.resolve() for output in outputs]:
        raise InputError("bad_records: this is an output too; name another file.")
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(len(BAD_RECORD_START))
    if start not in (b"", BAD_RECORD_START):
        raise InputError(f"bad_records: {path} holds something else, and would be lost; name a new file.")
