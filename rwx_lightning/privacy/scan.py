"""Run every finder over every passage of a session."""

import json
import re
from functools import lru_cache
from typing import NamedTuple

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.called_secrets import is_secret_field
from rwx_lightning.privacy.finders.emails import find_emails
from rwx_lightning.privacy.finders.name_model import recognized_names
from rwx_lightning.privacy.finders.names import find_names
from rwx_lightning.privacy.finders.numbers import find_numbers
from rwx_lightning.privacy.finders.people import find_people
from rwx_lightning.privacy.finders.secrets import find_secrets
from rwx_lightning.privacy.kinds import Findings
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import lower_case
from rwx_lightning.privacy.reading.walk import passages_in
from rwx_lightning.privacy.vocabulary import HEALTH
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json

# Each takes a passage and its text in lower case. If two find the same value, the later decides its kind.
_FINDERS = (find_numbers, find_people, find_emails, find_secrets)

_WORD_OR_AMOUNT = re.compile(r"[a-z_]{0,19}|[\d.]{0,5}|\d+\.\d\d?")  # in_transit, 42, 1249.99
_EXAMPLE = re.compile(
    r"(?:such as|e\.g\.|for example|for instance|examples?:|like)"
    r" ?.{0,200}?(?:\.\s|\n|$)",  # The rest of the sentence
    re.IGNORECASE,
)


class SessionFindings(NamedTuple):
    """What a session holds, split by whether other sessions are likely to share it."""

    in_prompt: Findings  # In the system message and the tools.
    in_rest: Findings


def scan(session: Json, name_model: str | None = None) -> SessionFindings:
    """With a `name_model`, every full name that the model recognises is personal too."""
    system, rest = split_off_prompt(session)
    in_prompt = _scan_prompt(json.dumps([system, session.get("tools")]), name_model)
    in_rest = _scan_all(rest, name_model) | _named_patients(rest)
    return SessionFindings(in_prompt, in_rest)


def scan_text(text: str) -> Findings:
    passages = passages_in(text)
    return _scan_all(passages) | _named_patients(passages)


def scan_passage(passage: Passage) -> Findings:
    findings: Findings = {}
    # Most fields are a word or an amount, which only its key can make a secret.
    if _WORD_OR_AMOUNT.fullmatch(passage.text):
        if is_secret_field(passage):
            findings[passage.text] = kinds.SECRET
        return findings
    lowered = lower_case(passage.text)
    for find in _FINDERS:
        for value, kind in find(passage, lowered):
            findings[value] = kind
    return findings


def split_off_prompt(session: Json) -> tuple[list[Json], list[Passage]]:
    """A list of the opening system message, if there is one, and the passages of all else but the tools."""
    messages = session["messages"]
    system = []
    if messages and messages[0]["role"] in PROMPT_ROLES:
        system = messages[:1]
    rest = session | {"messages": messages[len(system) :], "tools": None}
    return system, _passages_in_json(json.dumps(rest, default=str))


@lru_cache(maxsize=1)  # Pseudonymizing asks again for the session that was just scanned.
def _passages_in_json(written: str) -> list[Passage]:
    return passages_in(json.loads(written))


@lru_cache(maxsize=64)  # Many sessions share a prompt.
def _scan_prompt(system_and_tools: str, name_model: str | None) -> Findings:
    system, tools = map(passages_in, json.loads(system_and_tools))
    # A tool's examples are made up, but a key that is pasted there as one may well work.
    secrets = {value: kind for value, kind in _scan_all(tools).items() if kind == kinds.SECRET}
    outside_examples = _scan_all([*system, *map(_without_examples, tools)], name_model)
    return secrets | outside_examples | _named_patients(system)


def _without_examples(passage: Passage) -> Passage:
    if passage.key in ("example", "examples"):
        return passage._replace(text="")
    return passage._replace(text=_EXAMPLE.sub("\n", passage.text))


def _scan_all(passages: list[Passage], name_model: str | None = None) -> Findings:
    findings: Findings = {}
    for passage in passages:
        findings.update(scan_passage(passage))
    if name_model:
        # A single word of ASCII is an id or a keyword, and the model is slow.
        wordy = [passage.text for passage in passages if " " in passage.text or not passage.text.isascii()]
        for name in recognized_names(wordy, name_model):
            findings[name] = kinds.FULL_NAME if " " in name else kinds.NAME
    return findings


def _named_patients(passages: list[Passage]) -> Findings:
    """Every name, if the passages speak of a diagnosis. Neither is personal alone, but together they are."""
    whole_text = "\n".join(passage.text for passage in passages)
    if not HEALTH.search(whole_text.lower()):
        return {}
    names = []
    for passage in passages:
        names += find_names(passage)
    return dict.fromkeys(names, kinds.HEALTH_OF_PERSON)
