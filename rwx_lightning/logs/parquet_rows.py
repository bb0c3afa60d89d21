"""Stream the rows of a Parquet file as JSON records."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from rwx_lightning.errors import first_line
from rwx_lightning.logs.raw import Raw

_ROWS_AT_A_TIME = 64


def parquet_rows(path: Path) -> Iterator[Raw]:
    """Raises `OSError` if the file cannot be read."""
    import pyarrow  # It is slow to import, and most logs are JSON.
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(path)
        row_type = pyarrow.struct(table.schema_arrow)
        batches = (batch.to_pylist(maps_as_pydicts="lossy") for batch in table.iter_batches(_ROWS_AT_A_TIME))
        for number, row in enumerate(chain.from_iterable(batches), start=1):
            record = to_jsonable_python(_as_logged(row, row_type), bytes_mode="base64")
            yield Raw(number, number, json.dumps(record).encode(), is_table_row=True)
    except pyarrow.ArrowException as error:
        raise OSError(first_line(error)) from None


def _as_logged(value: Any, arrow_type: Any) -> Any:
    """Drop the nulls that Parquet pads structs with, and parse the objects that `datasets` stores as JSON text."""
    if isinstance(value, dict):
        is_map = hasattr(arrow_type, "item_type")
        fields = {}
        for key, item in value.items():
            if item is not None:
                item_type = arrow_type.item_type if is_map else arrow_type.field(key).type
                fields[key] = _as_logged(item, item_type)
        return fields
    if isinstance(value, list):
        return [_as_logged(item, getattr(arrow_type, "value_type", None)) for item in value]
    if isinstance(value, str) and getattr(arrow_type, "extension_name", None) == "arrow.json":
        with suppress(ValueError):
            return from_json(value)
    return value
