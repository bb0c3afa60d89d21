"""Rewrite a session with stand-ins, the same one wherever a value recurs, and check that no value is left."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote

from pydantic import ValidationError

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.addresses import find_addresses
from rwx_lightning.privacy.finders.dates import DATE
from rwx_lightning.privacy.finders.names import find_names
from rwx_lightning.privacy.finders.postcodes import find_postcodes
from rwx_lightning.privacy.kinds import Finding, Findings
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import digits_of, readable
from rwx_lightning.privacy.reading.walk import passages_in
from rwx_lightning.privacy.scan import scan_passage, split_off_prompt
from rwx_lightning.privacy.stand_ins.drawing import core_of, draw_replacements
from rwx_lightning.privacy.stand_ins.replacing import DIGIT_RUN, Replacement, Replacer, replaced
from rwx_lightning.sessions.schema import Json, Session

# A system prompt that holds one of these is about one person, so the names in it are replaced too.
_ABOUT_ONE_PERSON = {kinds.ADDRESS, kinds.BIRTH_DATE, kinds.EMAIL}
_DIGIT = re.compile(r"\d")
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_NESTED_LETTER_ESCAPE = re.compile(r"\\\\{1,7}u([\da-fA-F]{4})")  # \\u00e9, in JSON that is itself inside a string


def pseudonymized(
    session: Json, in_prompt: Findings, in_rest: Findings, seed: str, replaced_kinds: set[str] | None = None
) -> Session | None:
    """The session with stand-ins, or None if they cannot hide all that was found.

    The kind of each value that got one is added to `replaced_kinds`. That includes names and postcodes.
    """
    findings = in_prompt | in_rest
    system, passages = split_off_prompt(session)
    if _ABOUT_ONE_PERSON.intersection(in_prompt.values()):
        passages = passages_in(system) + passages
    is_split_over_fields = any(scan_passage(passage) for passage in passages if passage.is_joined)
    if is_split_over_fields or kinds.HEALTH_OF_PERSON in findings.values():
        return None

    values = _values_to_replace(findings, passages)
    replacements = draw_replacements(values, in_prompt, seed)
    replacer = _replacer(replacements)
    written = _NESTED_LETTER_ESCAPE.sub(_unescaped, _ENCODER.encode(session))
    places = replacer.places(written)
    disguised, untouched = replaced(written, places)

    # A value may be spelt in a way that the scan reads but the replacer does not, such as in full-width digits.
    wanted_cores = {core_of(value, kind) for value, kind in findings.items() if kind not in kinds.NAMES}
    replaced_cores = {place.core for place in places}
    if wanted_cores - replaced_cores or replacer.places(readable(untouched)):
        return None
    if replaced_kinds is not None:
        replaced_kinds.update(entry.kind for entry in replacements if entry.core in replaced_cores)
    try:
        return Session.model_validate_json(disguised)
    except ValidationError:
        return None


def _values_to_replace(findings: Findings, passages: list[Passage]) -> Findings:
    """The findings under each of their spellings, and the names and postcodes that go with them."""
    names = [value for value, kind in findings.items() if kind in kinds.NAMES]
    values = {value: kind for value, kind in findings.items() if kind not in kinds.NAMES}
    personal_cores = {core_of(value, kind) for value, kind in values.items()}
    personal_kinds = set(values.values())
    for passage in passages:
        names += find_names(passage)
        if not _DIGIT.search(passage.text):
            continue
        for value, kind in _addresses_and_dates(passage, personal_kinds):
            if core_of(value, kind) in personal_cores:
                values[value] = kind
        for postcode in find_postcodes(passage):
            values[postcode] = kinds.POSTCODE

    for name in names:
        for word in name.split():
            is_particle = word.islower() and not name.islower()  # The "van" of Anna van Dijk.
            is_initial = len(word.rstrip(".")) <= 1
            if not is_particle and not is_initial:
                values[word] = kinds.NAME
    return values


def _addresses_and_dates(passage: Passage, personal_kinds: set[str]) -> Iterator[Finding]:
    """Every address and date, private or not, since any may be another spelling of a finding."""
    if kinds.ADDRESS in personal_kinds:
        for start, stop in find_addresses(passage):
            yield Finding(passage.text[start:stop], kinds.ADDRESS)
    if kinds.BIRTH_DATE in personal_kinds:
        for date in DATE.findall(passage.text):
            yield Finding(date, kinds.BIRTH_DATE)


def _replacer(replacements: list[Replacement]) -> Replacer:
    """In both of a replacer's lists, a later entry overrides an earlier one with the same value."""
    literals: list[Replacement] = []
    numbers: list[Replacement] = []
    # Bare digits come last, so those that were found both alone and within an IBAN keep their own stand-in.
    for entry in sorted(replacements, key=lambda entry: entry.value.isdigit()):
        run = DIGIT_RUN.search(entry.value) if entry.kind in kinds.NUMBERS else None
        if run:
            new_digits = digits_of(entry.stand_in[run.start() : run.end()])
            numbers.append(entry._replace(value=digits_of(run[0]), stand_in=new_digits))
            if run[0] == entry.value:
                continue
        for value, stand_in in zip(_encodings(entry.value), _encodings(entry.stand_in), strict=True):
            literals.append(entry._replace(value=value, stand_in=stand_in))
    return Replacer(literals, numbers)


def _encodings(text: str) -> tuple[str, ...]:
    """The ways in which a session's JSON may hold a text. The plainest is last, and so wins where two are alike."""
    in_json = _escaped(text)
    in_nested_json = _escaped(in_json)
    in_url = quote(text, safe="", errors="replace")
    return in_url, in_nested_json, in_json, text


def _escaped(text: str) -> str:
    return _ENCODER.encode(text)[1:-1]


def _unescaped(escape: re.Match[str]) -> str:
    """The letter that an escape stands for, unless JSON needs it escaped."""
    letter = chr(int(escape[1], 16))
    if letter.isprintable() and letter not in '"\\':
        return letter
    return escape[0]
