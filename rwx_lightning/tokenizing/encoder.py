"""Rendered text to token ids. Shared text is tokenized once, and control-token text in a session stays text."""

import json
import re
import secrets
from bisect import bisect_right
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, normalizers
from transformers import PreTrainedTokenizerBase

Tokens = NDArray[np.int32]

# Put inside control-token text to keep it from matching, and deleted again by the tokenizer's normalizer.
# Letters and digits pass through any template unchanged; being random, it is in no session.
MARK = f"x{secrets.token_hex(8)}x"


def _any_of(texts: list[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _marked(control: re.Match[str]) -> str:
    middle = len(control[0]) // 2
    return control[0][:middle] + MARK + control[0][middle:]


class Encoder:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.post_processor = None  # It would add a second BOS, and trim the offsets.
        control = [
            token
            for token in self._tokenizer.get_added_tokens_decoder().values()
            if token.special or (token.content in template and not token.content.isspace())
        ]
        self.control_tokens = [token.content for token in control]
        # Templates look for think tags in a message's content, whether or not they are tokens.
        self._control_text = re.compile(_any_of([*self.control_tokens, "<think>", "</think>"]))
        # No token spans the start of a control token, so the text can be cut there and tokenized in pieces.
        self._cut = re.compile(_any_of([t.content for t in control if not (t.lstrip or t.single_word)]))
        self.longest_token = max(map(len, self._tokenizer.get_vocab()))
        self._piece = lru_cache(maxsize=4096)(self._encode_piece)

    def escape(self, value: Any) -> Any:
        """Mark the control-token text in every string of a JSON value."""
        if isinstance(value, str):
            return self._control_text.sub(_marked, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list) else value

    def pieces(self, text: str) -> list[str]:
        """Cut `text` before each control token."""
        cuts = [0, *(match.start() for match in self._cut.finditer(text, 1))]
        return [text[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(text)], strict=True)]

    def encode(self, pieces: list[str]) -> Tokens:
        return np.concatenate([np.empty(0, np.int32), *map(self._piece, pieces)])

    def encode_after(self, lead: str, text: str) -> tuple[Tokens, "Offsets"]:
        """The tokens that a model would generate for `text` once it has read `lead`, a context's last piece."""
        read = self._piece(lead).tolist()
        encoding, skip, shift = self._encoding(lead + text), len(read), len(lead)
        if encoding.ids[:skip] != read:  # A token straddles the border, which generation cannot produce.
            encoding, skip, shift = self._encoding(text), 0, 0
        return np.array(encoding.ids[skip:], np.int32), Offsets(encoding, skip, shift)

    def _encode_piece(self, piece: str) -> Tokens:
        (encoding,) = self._backend(piece).encode_batch_fast([piece], add_special_tokens=False)
        return np.array(encoding.ids, np.int32)

    def _encoding(self, text: str) -> Encoding:
        return self._backend(text).encode(text, add_special_tokens=False)

    def _backend(self, text: str) -> Tokenizer:
        return self._unmarking_tokenizer if MARK in text else self._tokenizer

    @cached_property
    def _unmarking_tokenizer(self) -> Tokenizer:
        """Matches control tokens first and deletes the marks second, so marked text is split like any other."""
        spec = json.loads(self._tokenizer.to_str())
        for token in spec["added_tokens"]:
            token["normalized"] &= token["content"] not in self.control_tokens
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        own = [tokenizer.normalizer] if tokenizer.normalizer is not None else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(MARK, ""), *own])
        return tokenizer


class Offsets:
    """Finds the token that holds a character of an encoded text."""

    def __init__(self, encoding: Encoding, skipped_tokens: int, skipped_characters: int) -> None:
        self._ends = [end - skipped_characters for _, end in encoding.offsets[skipped_tokens:]]

    def token_at(self, character: int) -> int:
        return bisect_right(self._ends, character) if character else 0

    def tokens_over(self, start: int, stop: int) -> range:
        last = min(self.token_at(stop - 1), len(self._ends) - 1)
        return range(self.token_at(start), bisect_right(self._ends, self._ends[last]))


class ContextEncoder:
    """Encodes one session's contexts in order, reusing the tokens of the previous one where it was only extended."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._text, self._tokens = "", np.empty(0, np.int32)
        self.lead = ""  # The last piece of the latest context; what follows it may change its tokens.

    def encode(self, context: str) -> Tokens:
        if not (context.startswith(self._text) and context.startswith(self.lead, len(self._text))):
            self._text, self._tokens = "", self._tokens[:0]
        *settled, self.lead = self._encoder.pieces(context[len(self._text) :])
        self._text = context[: len(context) - len(self.lead)]
        self._tokens = np.concatenate([self._tokens, self._encoder.encode(settled)])
        return np.concatenate([self._tokens, self._encoder.encode([self.lead])])
