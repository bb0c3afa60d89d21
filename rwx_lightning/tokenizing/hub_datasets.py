"""Fetch a Hugging Face dataset's split as a folder of logs.

`datasets` finds and downloads the split's files, but our own reader reads them where it can. Loading JSON into a table
rounds floats and turns text that looks like a date into a time, and the model would learn to write those.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from rwx_lightning.console import tell
from rwx_lightning.errors import blaming
from rwx_lightning.extras import needing_extra
from rwx_lightning.files import whole_file
from rwx_lightning.settings.training import DatasetName
from rwx_lightning.tokenizing.cache import name_for

_LOG_ENDINGS = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", ".ndjson.gz", ".parquet")
_SAVED_TO_DISK = ("state.json", "dataset_dict.json")  # `save_to_disk` writes one of these.


def fetch(dataset: DatasetName, usual_splits: Sequence[str], key: str) -> Path:
    """If `dataset` names no split, it means the first of `usual_splits` that it has. `key` is its setting."""
    with needing_extra("datasets", f"{key}: {dataset}"):
        import datasets

    splits = [dataset.split] if dataset.split else list(usual_splits)
    identity = repr((dataset.location, dataset.revision, dataset.subset, splits))
    versions = Path(datasets.config.HF_DATASETS_CACHE) / "rwx_lightning" / name_for(identity)
    with blaming(f"{key}: cannot load {dataset}", f"write {DatasetName.FORM}, and log in if it is private"):
        try:
            files, write = _contents(dataset, splits)
        except ConnectionError:
            fetched = [folder for folder in versions.glob("[!.]*") if folder.is_dir()]
            if not fetched:
                raise
            tell(f"The Hub cannot be reached, so {dataset} is read as it was last fetched.")
            return max(fetched, key=os.path.getmtime)

    version = versions / name_for(repr([(file, file.stat().st_mtime_ns) for file in files]))
    with FileLock(version.with_suffix(".lock")):  # One rank writes, and the others wait for it.
        if not version.exists():
            with whole_file(version) as draft:
                draft.mkdir()
                write(draft)
    version.touch()
    return version


def _contents(dataset: DatasetName, splits: list[str]) -> tuple[list[Path], Callable[[Path], object]]:
    """The split's files on this machine, and a function that puts its sessions in a folder."""
    import datasets

    if any(Path(dataset.location, name).is_file() for name in _SAVED_TO_DISK):
        table = datasets.load_from_disk(dataset.location)
        if isinstance(table, Mapping):
            table = table[_first_present(splits, table)]
        return _as_parquet(table)

    builder = datasets.load_dataset_builder(dataset.location, dataset.subset, revision=dataset.revision)
    addresses = builder.config.data_files
    if addresses is None:  # `datasets` fell back on a table in its cache.
        raise ConnectionError("the Hub cannot be reached")
    split = _first_present(splits, addresses)
    if not all(address.lower().endswith(_LOG_ENDINGS) for address in addresses[split]):
        builder.download_and_prepare()
        return _as_parquet(builder.as_dataset(split))
    files = [Path(file) for file in datasets.DownloadManager().download(list(addresses[split]))]
    return files, partial(_link, files)


def _first_present(wanted: list[str], splits: Mapping[Any, Any]) -> str:
    present = [str(split) for split in splits]
    for split in wanted:
        if split in present:
            return split
    raise LookupError(f"it has no split {' or '.join(wanted)}, only {', '.join(present)}")


def _as_parquet(table: Any) -> tuple[list[Path], Callable[[Path], object]]:
    files = [Path(file["filename"]) for file in table.cache_files]
    return files, lambda folder: table.to_parquet(folder / "rows.parquet")


def _link(files: list[Path], folder: Path) -> None:
    root = os.path.commonpath([file.parent for file in files])
    for file in files:
        link = folder / file.relative_to(root)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
