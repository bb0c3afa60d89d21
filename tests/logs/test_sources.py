"""Every kind of file gives the same records."""

import gzip
import json
import random

import pyarrow
import pytest
from pyarrow import parquet

from rwx_lightning import InputError
from rwx_lightning.logs import sources
from rwx_lightning.logs.reader import Reader
from tests.samples import fixed_sessions, user


@pytest.mark.parametrize("name", ["a.json", "a.jsonl.gz", "a.json.gz", "a.parquet", "array.jsonl"])
def test_every_container_gives_the_same_sessions(convert, tmp_path, name):
    records = [session | {"region": {"name": "é"}} for session in fixed_sessions()]
    text = "\n".join(map(json.dumps, records)) if ".jsonl." in name else json.dumps(records, indent=1)
    saved = ("\ufeff" + text.replace("\n", "\r\n")).encode()
    if name.endswith("parquet"):
        parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(records)), tmp_path / name)
    else:
        (tmp_path / name).write_bytes(gzip.compress(saved) if name.endswith("gz") else saved)
    assert convert(tmp_path / name) == convert(records)


def test_an_array_is_read_across_its_buffers(convert, tmp_path):
    records = [
        {"id": str(number), "messages": [user("é\\" * random.Random(number).randrange(10**5))]} for number in range(20)
    ]
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert convert(tmp_path / "a.json") == records


def test_an_oversized_line_is_refused(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_bytes(b"x" * (sources.MAX_LINE_BYTES + 1))
    with pytest.raises(InputError, match=r"in.jsonl:1: .*32 MiB"):
        list(Reader(path))


def test_concatenated_documents_keep_their_lines_and_their_text(tmp_path):
    first, second = '{"score": NaN}', '{"seed": 123456789012345678901234567890}'
    path = tmp_path / "a.json"
    path.write_bytes(f"\ufeff[\n{first}\n]\n\ufeff[\n{second}\n]".encode())
    assert [(raw.line, raw.text.decode()) for raw in sources.raw_records(path)] == [(2, first), (5, second)]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_another_encoding_is_refused_with_the_one_to_use(tmp_path, name):
    (tmp_path / name).write_text('{"messages": []}\n', encoding="utf-16")
    with pytest.raises(InputError, match=f"{name}.*UTF-8"):
        list(Reader(tmp_path / name))
