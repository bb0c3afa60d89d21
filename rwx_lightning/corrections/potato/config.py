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
HOST = "127.0.0.1"

_CONTEXT = Path(__file__).with_name("context.html")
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
        "data_files": [TRACES],
        "item_properties": {"id_key": "id", "text_key": "title"},
        "output_annotation_dir": "annotation_output",
        "user_config": {"allow_all_users": True},
        "require_password": False,
        "annotation_schemes": [scheme | editor.model_dump()],
        "custom_footer_html": _CONTEXT.read_text(encoding="utf-8"),
    }


def item_line(session: Session, number: int) -> bytes:
    # Potato shows the title as HTML, so it holds none of the session's text.
    title = f"Session {number}: {session.outcome or 'no outcome'}"
    item = {"id": session.id, "title": title} | trace_of(session)
    line = _ENDS_SCRIPT.sub(lambda _: _WITH_JOINER, json.dumps(item))
    return line.encode() + b"\n"


def without_joiners(value: Any) -> Any:
    """A JSON value without the word joiners that `item_line` put in."""
    return json.loads(json.dumps(value).replace(_WITH_JOINER, "<"))
