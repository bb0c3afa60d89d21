"""Names as a recognition model finds them, for those who count a name alone as personal data."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from rwx_lightning.errors import InputError, blaming

_PERSON_LABELS = {"PER", "PERSON"}
# Few enough characters for any model's window, ending with a sentence where one ends, or else with a word.
_PIECE = re.compile(r".{1,400}(?:[.!?]\s|\n|$)|.{1,400}\s|.{1,400}", re.DOTALL)
_FIX = "name a token-classification model with a PER label, such as dslim/bert-base-NER"


@cache
def load_name_model(model: str) -> Any:
    """From a hub or a folder, once a process. The text is read on this machine."""
    from transformers import pipeline  # It takes seconds to import, and the rules do not need it.

    with blaming(f"name_model: cannot load {model}", _FIX):
        recognizer = pipeline("token-classification", model, aggregation_strategy="first")
    labels = {label.rpartition("-")[2] for label in recognizer.model.config.id2label.values()}
    if not labels & _PERSON_LABELS:
        raise InputError(f"name_model: {model} has no label for a person; {_FIX}.")
    return recognizer


def recognized_names(texts: Sequence[str], model: str) -> Iterator[str]:
    pieces = list(dict.fromkeys(piece for text in texts for piece in _PIECE.findall(text) if piece.strip()))
    if not pieces:
        return
    for piece, entities in zip(pieces, load_name_model(model)(pieces), strict=True):
        for entity in entities:
            if entity["entity_group"] in _PERSON_LABELS:
                yield piece[entity["start"] : entity["end"]]
