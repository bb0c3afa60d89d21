"""Keep each session as it ends, so that a run which is killed goes on from there."""

import hashlib
import json
from pathlib import Path
from typing import Any

from rwx_lightning.evaluation.rollouts.playing import Trial
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings

JOURNALS = ".played"  # A folder in the output. It is removed once every session has been played.

# The settings that change what is played.
_KEYS: Any = dict.fromkeys(("env", "mcp", "model", "rollouts"), True) | {
    "server": {"base_url", "extra_body", "max_tokens"}
}
_EXCEPT = {"model": {"name", "max_tokens"}, "rollouts": {"baseline", "concurrency", "timeout"}}


class Journal:
    """The finished sessions of one model. Another model, other settings or other tasks make another journal."""

    def __init__(self, settings: EvaluateSettings, model_name: str, trials: list[Trial]) -> None:
        identity = [
            settings.model_dump(mode="json", include=_KEYS, exclude=_EXCEPT),
            model_name,
            _weights_written(model_name),
            [(trial.id, trial.task.fields) for trial in trials],
        ]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        self._path = settings.output / JOURNALS / f"{digest[:16]}.jsonl"
        self.sessions: dict[str, Session] = {}
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("a+b") as file:
            file.seek(0)
            whole_lines, ending, _ = file.read().rpartition(b"\n")
            file.truncate(len(whole_lines + ending))  # A kill may have cut the last line short.
        for line in whole_lines.splitlines():
            session = Session.model_validate_json(line)
            self.sessions[session.id] = session

    def add(self, session: Session) -> None:
        """An incomplete session is not written down, so that the next run tries it again."""
        self.sessions[session.id] = session
        if session.outcome != "incomplete":
            with self._path.open("ab") as file:
                file.write(session.line())


def _weights_written(model_name: str) -> list[int]:
    """When a local model's weights were written, since a run may have been trained further under the same name."""
    folder = Path(model_name).expanduser()
    files = [*folder.glob("*.safetensors"), *folder.glob("model/*.safetensors")]
    return [file.stat().st_mtime_ns for file in sorted(files)]
