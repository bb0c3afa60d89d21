"""The unit that every finder reads."""

from typing import NamedTuple


class Passage(NamedTuple):
    """A piece of a session's text, with what the data around it says of it.

    In `{"shop": {"homePhone": "555", "rating": 4}}`, the text "555" has the key "home phone" and the record
    "shop, home phone, rating".
    """

    text: str
    key: str = ""  # A key that says little, such as "number", comes after its parent's: "phone number".
    record: str = ""  # The parent's key, the keys beside this one and their `type`. They tell a customer from a shop.
    is_joined: bool = False  # The text was put together from several fields, and so is written nowhere.
