"""Stream the samples of inspect_ai's `.eval` file, which is a ZIP archive with a JSON file for each."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.logs.json_documents import MAX_DOCUMENT_CHARACTERS
from rwx_lightning.logs.raw import Raw

_HEADERS = ("header.json", "_journal/start.json")  # A run that has not ended has only the second.


def eval_samples(path: Path) -> Iterator[Raw]:
    """Each sample as a log of its own, in inspect_ai's JSON format. Its line is its place among the samples."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # A sample that was run again is there twice. The last counts.
            header = next((name for name in _HEADERS if name in names), _HEADERS[0])
            evaluation = json.loads(_member(archive, header))["eval"]
            run = json.dumps({"task": evaluation["task"], "model": evaluation.get("model")}).encode()
            samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
            for number, name in enumerate(samples, start=1):
                yield Raw(number, number, b'{"eval": %b, "samples": [%b]}' % (run, _member(archive, name)))
    except (zipfile.BadZipFile, KeyError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path}: cannot read the file as a log of inspect_ai ({first_line(error)}).") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_DOCUMENT_CHARACTERS:
        raise ValueError(f"a file in it is over {MAX_DOCUMENT_CHARACTERS >> 20} MiB")
    return archive.read(name)
