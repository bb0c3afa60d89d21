"""Everything personal in a session, wherever it is written."""

import json
import re
from functools import lru_cache

from rwx_lightning.privacy.emails import find_emails
from rwx_lightning.privacy.name_model import recognized_names
from rwx_lightning.privacy.names import find_names
from rwx_lightning.privacy.numbers import find_numbers
from rwx_lightning.privacy.passages import Passage, passages
from rwx_lightning.privacy.people import find_people
from rwx_lightning.privacy.secrets import find_secrets, is_secret_field
from rwx_lightning.privacy.spelling import lower_case
from rwx_lightning.privacy.vocabulary import HEALTH
from rwx_lightning.sessions.schema import Json

Findings = dict[str, str]  # Each value, with its kind. A "name" is personal only beside another kind.

FULL_NAME = "full name"
HEALTH_OF_PERSON = "a named person's health"

_WORD_OR_AMOUNT = re.compile(r"[a-z_]{0,19}|[\d.]{0,5}|\d+\.\d\d?")
_EXAMPLE = re.compile(
    r"(?:such as|e\.g\.|for example|for instance|examples?:|like) ?.{0,200}?(?:\.\s|\n|$)", re.IGNORECASE
)


def scan_passage(passage: Passage) -> Findings:
    # Most fields are a word or an amount, which only its key can make a secret.
    if _WORD_OR_AMOUNT.fullmatch(passage.text):
        return {passage.text: "secret"} if is_secret_field(passage) else {}
    lowered = lower_case(passage.text)
    finders = (find_numbers, find_people, find_emails, find_secrets)
    return {value: kind for find in finders for kind, value in find(passage, lowered)}


def _named_patients(texts: list[Passage]) -> Findings:
    """A diagnosis identifies nobody, nor does a name say much. Together they do."""
    if not HEALTH.search("\n".join(passage.text for passage in texts).lower()):
        return {}
    names = [name for passage in texts for name in find_names(passage)]
    return dict.fromkeys(names, HEALTH_OF_PERSON)


def _recognized(texts: list[Passage], name_model: str) -> Findings:
    wordy = [passage.text for passage in texts if " " in passage.text or not passage.text.isascii()]
    return {name: FULL_NAME if " " in name else "name" for name in recognized_names(wordy, name_model)}


def _scan_all(texts: list[Passage], name_model: str | None = None) -> Findings:
    found: Findings = {}
    for passage in texts:
        found.update(scan_passage(passage))
    if name_model:
        found.update(_recognized(texts, name_model))
    return found


def scan_text(text: str) -> Findings:
    texts = passages(text)
    return _scan_all(texts) | _named_patients(texts)


def _without_examples(passage: Passage) -> Passage:
    is_example = passage.key in ("example", "examples")
    return passage._replace(text="" if is_example else _EXAMPLE.sub("\n", passage.text))


@lru_cache(maxsize=1)
def _passages_of(written: str) -> list[Passage]:
    """Stand-ins need those of the session that was just scanned."""
    return passages(json.loads(written))


def split_off_prompt(session: Json) -> tuple[list[Json], list[Passage]]:
    """The system message, if there is one, and the passages of all else but the tools."""
    messages = session["messages"]
    length = int(bool(messages) and messages[0]["role"] in ("system", "developer"))
    rest = session | {"messages": messages[length:], "tools": None}
    return messages[:length], _passages_of(json.dumps(rest, default=str))


@lru_cache(maxsize=64)
def _scan_prompt(written: str, name_model: str | None) -> Findings:
    system, tools = map(passages, json.loads(written))
    # A tool's examples are made up, but a key that is pasted there as one may well work.
    secrets = {value: kind for value, kind in _scan_all(tools).items() if kind == "secret"}
    return secrets | _scan_all([*system, *map(_without_examples, tools)], name_model) | _named_patients(system)


def scan(session: Json, name_model: str | None = None) -> tuple[Findings, Findings]:
    """What is in the system prompt and the tools, which many sessions share, and what is in all the rest.

    With a `name_model`, every full name that it recognises is personal too.
    """
    system, rest = split_off_prompt(session)
    in_prompt = _scan_prompt(json.dumps([system, session.get("tools")]), name_model)
    return in_prompt, _scan_all(rest, name_model) | _named_patients(rest)
