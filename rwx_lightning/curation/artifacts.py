"""The files that a session delivered, for the judges of its outcome.

An artifact is `{"name", "content"}`, or a path under `artifacts_dir`, given as a string or as `{"path"}`.
"""

from pathlib import Path
from typing import Any

from rwx_lightning.privacy.gate import holds_personal_data
from rwx_lightning.sessions.schema import Json, Session

_MAX_ARTIFACTS = 8
_MAX_CHARACTERS = 20_000
_SCANNED_BEYOND = 1000  # These characters are scanned but not sent, to catch personal data that the cut would split.


def readable_artifacts(session: Session, folder: Path | None) -> list[Json]:
    """The name and text of each artifact that is text and holds no personal data."""
    artifacts = getattr(session, "artifacts", None)
    if not isinstance(artifacts, list):
        return []
    readable = []
    for artifact in artifacts[:_MAX_ARTIFACTS]:
        if not isinstance(artifact, dict):
            artifact = {"path": artifact}
        if text := _text(artifact, folder):
            readable.append({"name": artifact.get("name") or artifact.get("path"), "text": text[:_MAX_CHARACTERS]})
    return readable


def _text(artifact: dict[str, Any], folder: Path | None) -> str | None:
    content = artifact.get("content")
    if isinstance(content, str):
        return content  # It has passed the privacy stage as a part of its session.
    name = artifact.get("path")
    if folder is None or not isinstance(name, str):
        return None
    return _text_of_file(folder, name)


def _text_of_file(folder: Path, name: str) -> str | None:
    try:
        path = (folder / name).resolve()
        # A log may name any file on this machine, so only those under the folder are opened.
        if not (path.is_relative_to(folder.resolve()) and path.is_file()):
            return None
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + _SCANNED_BEYOND)
    except (OSError, ValueError):
        return None
    is_binary = "\0" in text
    if is_binary or holds_personal_data(text):
        return None
    return text
