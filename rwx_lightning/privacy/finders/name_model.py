"""Find names with a recognition model, for those who count a name alone as personal data."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from rwx_lightning.errors import InputError, blaming

_PERSON_LABELS = {"PER", "PERSON"}
# A text is cut into pieces that are short enough for any model's window.
_PIECE = re.compile(
    r".{1,400}(?:[.!?]\s|\n|$)"  # Up to the end of a sentence,
    r"|.{1,400}\s"  # or else of a word,
    r"|.{1,400}",  # or else anywhere.
    re.DOTALL,
)
_FIX = "name a token-classification model with a PER label, such as dslim/bert-base-NER"


@cache
def load_name_model(model: str) -> Any:
    """Load the model from a hub or a folder. It runs on this machine, so no text is sent anywhere."""
    from transformers import pipeline  # It takes seconds to import, and the rules do not need it.

    with blaming(f"name_model: cannot load {model}", _FIX):
        recognizer = pipeline("token-classification", model, aggregation_strategy="first")
    labels = {label.split("-")[-1] for label in recognizer.model.config.id2label.values()}  # B-PER is PER.
    if not labels & _PERSON_LABELS:
        raise InputError(f"name_model: {model} has no label for a person; {_FIX}.")
    return recognizer


def recognized_names(texts: Sequence[str], model: str) -> Iterator[str]:
    pieces = []
    for text in texts:
        pieces += [piece for piece in _PIECE.findall(text) if piece.strip()]
    distinct = list(dict.fromkeys(pieces))
    if not distinct:
        return
    recognizer = load_name_model(model)
    for piece, entities in zip(distinct, recognizer(distinct), strict=True):
        for entity in entities:
            if entity["entity_group"] in _PERSON_LABELS:
                yield piece[entity["start"] : entity["end"]]
