"""Write a log's groups of failures as a rules file, for the user to fill in."""

import sys
from pathlib import Path

import yaml

from rwx_lightning.curation.failure_groups import FailureGroups, Group
from rwx_lightning.curation.rules import TOOL_NAME, read_rules
from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file

_MAX_RULES = 100
_HEADER = f"""\
# The failures of your log, the commonest first. Fill in some lines of a copy, and run `curate` with rules=COPY.
#   error   Words that the failure's message holds. A * stands for any text, here and in `tool`.
#   hint    What the agent should do, from what it could know before the call. Leave out the wrong value.
#   span    The argument whose value is wrong, or "{TOOL_NAME}" if the mistake is to call this tool.
#   pardon  true if the call was a fair attempt, which may be imitated.
# A line that is not filled in does nothing.
"""


def write_starter_rules(path: Path, groups: FailureGroups) -> str | None:
    """Returns what to tell the user, if anything."""
    if _is_filled_in(path):
        return f"{path} has been edited, so it is as it was. Move it elsewhere to get a new one."
    open_groups = [group for group in groups.ranked() if group.without_rule][:_MAX_RULES]
    if not open_groups:
        path.unlink(missing_ok=True)  # An earlier run's may hold the text of sessions that are now left out.
        return None

    with whole_file(path) as draft:
        draft.touch(0o600)  # It holds session text.
        draft.write_text(_HEADER + "".join(map(_line, open_groups)), encoding="utf-8")
    unhinted = sum(group.count - group.hinted - group.not_blamed for group in open_groups)
    if not unhinted:
        return None
    return f"Failed calls with no hint: {unhinted:,}. Fill in a copy of {path}, and pass it as rules=FILE."


def _is_filled_in(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        return bool(read_rules(path))
    except InputError:  # The user's edit is not finished.
        return True


def _line(group: Group) -> str:
    rule = f'tool: {_quoted(group.tool)}, error: {_quoted(group.message)}, hint: "", span: "", pardon: false'
    return f"- {{{rule}}}  # {group.count:,} failed, {group.hinted:,} with a hint\n"


def _quoted(text: str) -> str:
    """The text as a YAML string on one line, whatever it holds."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
