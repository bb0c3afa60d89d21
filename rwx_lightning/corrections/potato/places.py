"""Give everyone who has signed in before the project's present sessions to go through."""

import json
from pathlib import Path

from rwx_lightning.corrections.potato.config import ANNOTATIONS, LAST_PAGE_ID, item_id
from rwx_lightning.errors import blaming
from rwx_lightning.files import write_whole
from rwx_lightning.sessions.schema import Json

_NO_LIMIT = -1
_EDITING = ("annotation", None)  # A phase and its page.


def update_places(folder: Path, session_ids: list[str]) -> None:
    """Potato fixes a person's sessions when they first sign in, and never lets back one who has finished.

    So this rewrites those parts of each person's state, and nothing of their edits. Potato must not be running.
    """
    item_ids = [item_id(session_id) for session_id in session_ids]
    for path in (folder / ANNOTATIONS).glob("*/user_state.json"):
        with blaming(f"output: cannot read {path}", "repair it"):
            state = json.loads(path.read_bytes())
            state["current_instance_index"] = _position(state, item_ids)
        state["instance_id_ordering"] = [*item_ids, LAST_PAGE_ID]
        state["max_assignments"] = _NO_LIMIT
        state["current_phase_and_page"] = _EDITING
        write_whole(path, json.dumps(state))


def _position(state: Json, item_ids: list[str]) -> int:
    """Where a person goes on: at the session that they were on, or else the next that they have not passed."""
    ordering = state.get("instance_id_ordering", [])
    phase, _ = state.get("current_phase_and_page", _EDITING)
    if phase != "done":
        ordering = ordering[: max(0, state.get("current_instance_index", 0))]
    passed = set(ordering)
    for position, item in enumerate(item_ids):
        if item not in passed:
            return position
    return len(item_ids)
