"""Read the user's rules file, which gives a group of failures a hint, a span or a pardon.

- {tool: book_room, error: "room * is taken", hint: "Pick a room that the search lists as free.", span: room}
- {tool: "find_*", error: "not found", pardon: true}
"""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from rwx_lightning.errors import InputError, first_problem
from rwx_lightning.sessions.values import as_list
from rwx_lightning.tool_calls.error_messages import WILDCARD, says, searched_forms

TOOL_NAME = "(tool)"  # As a span, the name of the tool that was called.

_KEYS = ("tool", "error", "hint", "span", "pardon")
_LONGEST_HINT = 2000  # Characters.
_EXAMPLE = '- {tool: NAME, error: "WORDS", hint: "WHAT TO DO"}'
_QUOTING = "put each text in straight double quotes, as in " + _EXAMPLE
_CURLY_QUOTES = ("“", "„", "‘")  # noqa: RUF001

_Wording = Annotated[str, Field(min_length=1, max_length=_LONGEST_HINT)]


class Rule(BaseModel):
    """What the user says of the failures that match `tool` and `error`."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    line: int
    tool: str = WILDCARD
    error: str = WILDCARD
    hint: Annotated[list[_Wording], BeforeValidator(as_list)] = []  # Its wordings.
    span: str = ""
    pardon: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.pardon and (self.hint or self.span):
            raise ValueError("a pardon says that there was no mistake; remove it, or the hint and the span")
        if self.pardon and self.specificity == 0:
            raise ValueError("this would pardon every failure; name a tool or an error")
        return self

    @property
    def is_filled_in(self) -> bool:
        return bool(self.hint or self.span or self.pardon)

    @property
    def specificity(self) -> int:
        return len((self.tool + self.error).replace(WILDCARD, ""))


def rule_for(rules: list[Rule], tool: str, error: str) -> Rule | None:
    """Of the rules that match a failure, the one that spells out the most."""
    for_tool = [rule for rule in rules if rule.tool == tool or fnmatchcase(tool, rule.tool)]
    if not for_tool:
        return None
    forms = searched_forms(error)
    matching = [rule for rule in for_tool if any(says(form, rule.error) for form in forms)]
    return max(matching, key=lambda rule: rule.specificity, default=None)


def matched(rule: Rule) -> str:
    """The funnel's note for a failure that the rule matched."""
    return f"rule/line {rule.line:3}"  # The padding sorts the rows by line.


def span_not_found(rule: Rule) -> str:
    """The funnel's note for a failed call that lacks the argument which the rule names."""
    return f"span/line {rule.line:3}"


def read_rules(path: Path) -> list[Rule]:
    """The rules that are filled in."""
    rules: dict[tuple[str, str], Rule] = {}
    for node in _items(path):
        rule = _rule(path, node)
        if not rule.is_filled_in:
            continue
        first = rules.setdefault((rule.tool, rule.error.casefold()), rule)
        if first is not rule:
            raise InputError(f"{path}:{rule.line}: line {first.line} has the same tool and error; keep one of them.")
    return list(rules.values())


def _items(path: Path) -> list[yaml.Node]:
    """The list's items as YAML's nodes, which have a line, and in which `no` and `404` are still text."""
    try:
        document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"rules: cannot read {path} ({error.strerror}); name a YAML file.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if "flow mapping" in str(error.context) or "quoted scalar" in str(error.context):
            mark = error.context_mark  # What was left open comes to light only on a later line.
        line = mark.line + 1 if mark else 1
        raise InputError(f"{path}:{line}: not YAML ({error.problem}); indent with spaces, and {_QUOTING}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"rules: {path} is not YAML text; save it as UTF-8, without control characters.") from None
    if document is None:
        return []
    if not isinstance(document, yaml.SequenceNode):
        raise InputError(f"{path}:{_line_of(document)}: the rules must be a list; write each as {_EXAMPLE}.")
    return list(document.value)


def _rule(path: Path, node: yaml.Node) -> Rule:
    line = _line_of(node)
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{path}:{line}: this is not a rule; write it as {_EXAMPLE}.")
    fields: dict[str, Any] = {}
    for key, value in node.value:
        where = f"{path}:{_line_of(key)}"
        name = _text(where, key)
        if name not in _KEYS:
            raise InputError(f"{where}: {name[:40]!r} is none of {', '.join(_KEYS)}; if it is text, {_QUOTING}.")
        if name in fields:
            raise InputError(f"{where}: {name} is given twice; start each rule with a dash.")
        if isinstance(value, yaml.SequenceNode):
            fields[name] = [_text(where, item) for item in value.value]
        else:
            fields[name] = _text(where, value)

    given = {name: value for name, value in fields.items() if value}
    try:
        return Rule(line=line, **given)
    except ValidationError as error:
        name, cause = first_problem(error)
        problem = f"{name}: {cause}" if name else cause
        raise InputError(f"{path}:{line}: {problem}.") from None


def _text(where: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{where}: expected text; {_QUOTING}.")
    if node.tag.endswith(":null"):
        return ""
    text: str = node.value.strip()
    if node.style is None and text.startswith(_CURLY_QUOTES):  # YAML would take them for a part of the text.
        raise InputError(f"{where}: these quotes are curly; {_QUOTING}.")
    return text


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
