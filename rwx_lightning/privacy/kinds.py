"""The kinds of value that the privacy stage tells apart, under the names that reports give them."""

from typing import NamedTuple

EMAIL = "e-mail address"
PHONE = "phone"
CARD = "card"
BANK = "bank"
NATIONAL_ID = "national id"
SECRET = "secret"
ADDRESS = "address"
BIRTH_DATE = "birth date"
HEALTH_OF_PERSON = "a named person's health"
FULL_NAME = "full name"  # Only a name model finds these.

# These identify nobody alone. They are replaced only in a session that holds one of the kinds above.
NAME = "name"
POSTCODE = "postcode"

THING = "thing"  # A number that is nobody's, such as an order's. It is a label, and never a finding.

NUMBERS = (PHONE, CARD, BANK, NATIONAL_ID)
NAMES = (NAME, FULL_NAME)


class Finding(NamedTuple):
    """A value as its passage spells it, and its kind."""

    value: str
    kind: str


Findings = dict[str, str]  # The kind of each value.
