"""What the words around a number call it: a phone number, a card, an order and so on."""

import re

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.vocabulary import NEXT_NOUN, Label, as_words, label_of_key, last_label

LABEL_REACH = 56  # Characters between a label and its number.
_KEY_REACH = 28  # A field's key labels only a number that starts this early in the field.
_MAX_COUNT_DIGITS = 8

_END_OF_SENTENCE = re.compile(r"(?<=[a-z]{4})[.!?]\s|。")  # A short word before a full stop may be "tel." or "no.".
# What may stand between a label and a number that it directly names: " no. ", " id is ", ": #".
_ATTACHING = re.compile(r"(?:[^\w,]|\b(?:number|num|no|nr|nummer|n|id|code|is|was|mit der)\b|[号番号是は번호])*")
_LABEL_AFTER = re.compile(r" (?:is (?:my|his|her) \w+(?: \w+)?|\(\w+\))")  # " is my cell number", " (mobile)"


def label_of_number(passage: Passage, start: int, stop: int) -> str | None:
    """The kind that the number there is said to be: by the words before it, or else after it, or else by its key."""
    text = passage.text
    if label := _label_before(text, start):
        # In "phone sales reached 1200000", the label only describes the sales.
        is_count = stop - start <= _MAX_COUNT_DIGITS and text[start:stop].isdigit()
        if is_count and NEXT_NOUN.match(label.words_after):
            return None
        # "Order 123" names a thing. "About my order, 123" says nothing of the number.
        if label.kind != kinds.THING or _ATTACHING.fullmatch(label.words_after):
            return label.kind
    if label := _label_after(text, stop):
        return label.kind
    if start < _KEY_REACH:
        return label_of_key(passage.key)
    return None


def _label_before(text: str, start: int) -> Label | None:
    before = text[max(0, start - LABEL_REACH) : start]
    same_sentence = _END_OF_SENTENCE.split(before)[-1]
    if len(same_sentence) <= 1:
        return None
    return last_label(as_words(same_sentence))


def _label_after(text: str, stop: int) -> Label | None:
    after = _LABEL_AFTER.match(text, stop)
    if not after:
        return None
    return last_label(after[0].lower())
