"""Read the sources of `data.path`, and then those of `data.val_path`, as one stream of sessions."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.logs.reader import Reader, SetAside
from rwx_lightning.logs.sources import find_files
from rwx_lightning.logs.validating import SessionIds
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DatasetName, DataSettings, Source
from rwx_lightning.tokenizing import hub_datasets
from rwx_lightning.tokenizing.cache import Origin

REPEATED = "already in an earlier source"
OPTED_OUT_ELSEWHERE = "opted out in another source"

_LIKE_A_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_USUAL_SPLITS = {"data.path": ["train"], "data.val_path": ["validation", "test", "train"]}


def require_files(data: DataSettings) -> None:
    """Refuse a path that names no log. It is never tried on the Hub, where a misspelt one may name a stranger's."""
    for key, place in data.sources:
        if isinstance(place, DatasetName):
            continue
        try:
            find_files(place, key)
        except InputError as error:
            if _LIKE_A_HUB_NAME.fullmatch(str(place)) and not place.parent.exists():
                raise InputError(f"{error} For a Hugging Face dataset, write hf:{place}") from None
            raise


class SourceReader:
    """Reads every source of a run.

    A session that an earlier source of the same key holds too, labels and all, is passed over. One that only shares
    its id with an earlier session becomes `ID#2`.
    """

    def __init__(self, data: DataSettings) -> None:
        require_files(data)
        self._data = data
        self._local_paths = [_local_path(source) for source in data.sources]
        self.opted_out: set[str] = set()  # Fingerprints, since another source may hold the session without its flag.
        # Of the latest pass.
        self.counts: Counter[str] = Counter()  # The log readers', added up.
        self.current_source = 0  # The number of the source that gave the latest session.
        self.repeated = 0

    def _readers(self) -> Iterator[tuple[Source, Reader]]:
        for source, path in zip(self._data.sources, self._local_paths, strict=True):
            yield source, Reader(path, self._data, key=source.key)

    def origins(self) -> list[Origin]:
        opted_out_users = sorted(OptOuts(self._data.opt_out_list).users or ())
        origins = []
        for (key, place), reader in self._readers():
            content = json.dumps([reader.fingerprint(), opted_out_users])
            files = [str(file.resolve()) for file in reader.files]
            source = place.resolve() if isinstance(place, Path) else f"{key}={place}"  # The key decides the split.
            origins.append(Origin(str(source), files, hashlib.sha256(content.encode()).hexdigest()))
        return origins

    def sessions(self, set_aside: SetAside | None) -> Iterator[tuple[str, Session]]:
        """Each session after its `FILE:LINE`, with opt-outs flagged. `set_aside` takes the bad records."""
        for where, session, is_repeat in self.sessions_and_repeats(set_aside):
            if not is_repeat:
                yield where, session

    def sessions_and_repeats(self, set_aside: SetAside | None) -> Iterator[tuple[str, Session, bool]]:
        """The same with those that are passed over, for which the last value is true."""
        self.counts = Counter()
        self.repeated = 0
        ids = SessionIds()
        first_sources: dict[tuple[str, bytes], int] = {}  # By the key and the session's digest.
        for number, (source, reader) in enumerate(self._readers()):
            self.current_source = number
            reader.set_aside = set_aside
            for where, session in OptOuts(self._data.opt_out_list).flagged(reader):
                if len(self._local_paths) > 1:
                    if session.opted_out:
                        self.opted_out.add(session.fingerprint())
                    if first_sources.setdefault((source.key, _digest(session)), number) != number:
                        self.repeated += 1
                        yield where, session, True
                        continue
                    session.id = ids.claim(session.id, where, may_recur=True)
                yield where, session, False
            self.counts.update(reader.counts)


def _local_path(source: Source) -> Path:
    if isinstance(source.place, DatasetName):
        return hub_datasets.fetch(source.place, _USUAL_SPLITS[source.key], source.key)
    return source.place


def _digest(session: Session) -> bytes:
    """Of all but the id, which may have been made from the file's name."""
    return hashlib.blake2b(session.model_dump_json(exclude={"id"}).encode(), digest_size=16).digest()
