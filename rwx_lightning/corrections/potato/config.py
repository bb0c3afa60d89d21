"""What Potato reads of a project that we write: its config, and a line of its data file for each session."""

import json
import re
from pathlib import Path
from typing import Any

from rwx_lightning.logs.formats.potato.traces import trace_of
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.review import EditorSettings

CONFIG = "config.yaml"
TRACES = "traces.jsonl"
ANNOTATIONS = "annotation_output"
OVERVIEW = "media/overview.json"  # Potato serves this folder to those who have signed in, and our scripts read it.
HOST = "127.0.0.1"

# Potato shuts a person out once they have edited every item. The last item has nothing to edit, so nobody ever has.
LAST_PAGE_FILE = "last_page.jsonl"
LAST_PAGE_ID = "rwx-lightning-last-page"
LAST_PAGE = {
    "id": LAST_PAGE_ID,
    "title": "That was the last session, and your edits are saved. You can close this page, or go back to any session.",
}

_EDITOR = Path(__file__).with_name("editor")
# Each script may use what those before it define.
_SCRIPTS = ("page.js", "saving.js", "reasons.js", "diffs.js", "context.js")
# Potato puts each item, unescaped, in a script element. An invisible word joiner keeps its text from ending that.
_ENDS_SCRIPT = re.compile(r"<(?=/script|!--)", re.IGNORECASE)
_WITH_JOINER = "<\\u2060"


def config_of(editor: EditorSettings) -> Json:
    scheme = {
        "annotation_type": "trajectory_edit",
        "name": "label",  # Under any other name, Potato's own exporter finds nothing.
        "description": "Rewrite the turns that were wrong. Later steps still follow the original turn.",
    }
    return {
        "annotation_task_name": "Correct the agent",
        "host": HOST,
        "task_dir": ".",
        "data_files": [TRACES, LAST_PAGE_FILE],
        "assignment_strategy": "fixed_order",
        "item_properties": {"id_key": "id", "text_key": "title"},
        "output_annotation_dir": ANNOTATIONS,
        "user_config": {"allow_all_users": True},
        "require_password": False,
        "annotation_schemes": [scheme | editor.model_dump()],
        "ui_language": {"instance_label": "Session", "progress_label": "Edited"},
        "custom_footer_html": _footer(editor),
    }


def _footer(editor: EditorSettings) -> str:
    """Our additions to Potato's page."""
    style = (_EDITOR / "style.css").read_text(encoding="utf-8")
    scripts = [f"const options = {editor.model_dump_json()};"]
    scripts += [(_EDITOR / name).read_text(encoding="utf-8") for name in _SCRIPTS]
    script = "\n".join(scripts)
    return f'<style>\n{style}</style>\n<script type="module">\n{script}</script>\n'


def item_line(session: Session, number: int) -> bytes:
    # Potato shows the title as HTML, so it holds none of the session's text.
    title = f"Session {number}: {session.outcome or 'no outcome'}"
    item = {"id": session.id, "title": title} | trace_of(session)
    return _with_joiners(item).encode() + b"\n"


def item_id(session_id: str) -> str:
    """The id by which Potato knows a session."""
    return json.loads(_with_joiners(session_id))


def _with_joiners(value: Any) -> str:
    return _ENDS_SCRIPT.sub(lambda _: _WITH_JOINER, json.dumps(value))


def without_joiners(value: Any) -> Any:
    """A JSON value without the word joiners that `item_line` put in."""
    return json.loads(json.dumps(value).replace(_WITH_JOINER, "<"))
