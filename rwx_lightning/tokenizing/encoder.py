"""Rendered text to token ids. Shared text is tokenized once, and control-token text in a session stays text."""

import json
import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable
from copy import deepcopy
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from rwx_lightning.doubling import first_failing

Tokens = NDArray[np.int32]
Backend = Any  # The Rust tokenizer inside one of Transformers', its `backend_tokenizer`.
Encoding = Any  # What a backend returns: `ids`, and their `offsets` in the text.

# A user who types `<|im_end|>` must not end a turn. This mark is put inside such text, which keeps it from matching
# the control token, and the tokenizer's normalizer deletes it again. Letters and digits pass through any template
# unchanged, and a random mark is in no session.
MARK = f"x{secrets.token_hex(8)}x"

_MATCHES_NOTHING = "(?!)"
_CACHED_PIECES = 4096


def joined(runs: Iterable[Tokens]) -> Tokens:
    """The runs end to end. There may be none."""
    return np.concatenate([np.empty(0, np.int32), *runs])


def _any_of(texts: list[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or _MATCHES_NOTHING)


def _marked(control: re.Match[str]) -> str:
    middle = len(control[0]) // 2
    return control[0][:middle] + MARK + control[0][middle:]


class Encoder:
    """Tokenizes what a chat template has rendered, and adds no token of its own.

    A control token is a special token, or an added token that the template writes, such as `<tool_call>`.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str) -> None:
        self._tokenizer = deepcopy(tokenizer.backend_tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.post_processor = None  # It would trim the offsets. Any BOS is the template's to write.
        self.longest_token = max(map(len, self._tokenizer.get_vocab()))  # In characters.

        control = []
        for token in self._tokenizer.get_added_tokens_decoder().values():
            is_written_by_template = token.content in template and not token.content.isspace()
            if token.special or is_written_by_template:
                control.append(token)
        self.control_tokens = [token.content for token in control]
        # Templates look for think tags in a message's content, whether or not they are tokens.
        self._control_text = _any_of([*self.control_tokens, "<think>", "</think>"])
        # No token spans the start of a control token, so the text can be cut there and tokenized in pieces.
        # The exceptions are the control tokens whose match depends on the text before them.
        self._cut = _any_of([token.content for token in control if not (token.lstrip or token.single_word)])
        self.encode_piece = lru_cache(_CACHED_PIECES)(self._encode_piece)

    def escape(self, value: Any) -> Any:
        """Mark the control-token text in every string of a JSON value."""
        if isinstance(value, str):
            return self._control_text.sub(_marked, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escape(item) for item in value]
        return value

    def pieces(self, text: str) -> list[str]:
        """Cut `text` before each control token."""
        cuts = [match.start() for match in self._cut.finditer(text, pos=1)]
        return [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]

    def encode_after(self, lead: str, text: str) -> tuple[Tokens, "Offsets"]:
        """The tokens that a model would generate for `text` once it has read `lead`, a context's last piece."""
        lead_tokens = self.encode_piece(lead).tolist()
        together = self._encoding(lead + text)
        ids = together.ids
        if ids[: len(lead_tokens)] == lead_tokens:
            return np.array(ids[len(lead_tokens) :], np.int32), Offsets(together, len(lead_tokens), len(lead))
        # A token straddles the border, which generation cannot produce.
        alone = self._encoding(text)
        return np.array(alone.ids, np.int32), Offsets(alone, skipped_tokens=0, skipped_characters=0)

    def _encode_piece(self, piece: str) -> Tokens:
        (encoding,) = self._backend(piece).encode_batch_fast([piece], add_special_tokens=False)
        return np.array(encoding.ids, np.int32)

    def _encoding(self, text: str) -> Encoding:
        return self._backend(text).encode(text, add_special_tokens=False)

    def _backend(self, text: str) -> Backend:
        if MARK in text:
            return self._unmarking_tokenizer
        return self._tokenizer

    @cached_property
    def _unmarking_tokenizer(self) -> Backend:
        """Matches control tokens first and deletes the marks second, so marked text is split like any other."""
        spec = json.loads(self._tokenizer.to_str())
        for token in spec["added_tokens"]:
            if token["content"] in self.control_tokens:
                token["normalized"] = False  # It is then matched before the normalizer runs.
        steps = [{"type": "Replace", "pattern": {"String": MARK}, "content": ""}]
        if spec["normalizer"] is not None:
            steps.append(spec["normalizer"])
        spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return self._tokenizer.from_str(json.dumps(spec))


class Offsets:
    """Finds the token that holds a character of an encoded text."""

    def __init__(self, encoding: Encoding, skipped_tokens: int, skipped_characters: int) -> None:
        self._ends = [end - skipped_characters for _, end in encoding.offsets[skipped_tokens:]]

    def token_at(self, character: int) -> int:
        if character == 0:  # The text starts at its first token, even if that one holds no character.
            return 0
        return bisect_right(self._ends, character)

    def tokens_over(self, start: int, stop: int) -> range:
        """The tokens that hold the characters from `start` up to `stop`."""
        last = min(self.token_at(stop - 1), len(self._ends) - 1)
        after_last = bisect_right(self._ends, self._ends[last])  # One character may be split over several tokens.
        return range(self.token_at(start), after_last)


class _PieceStart(NamedTuple):
    """How much of a context comes before one of its pieces."""

    characters: int
    tokens: int


class ContextEncoder:
    """Encodes one session's contexts in order, reusing the tokens of the pieces that each shares with the last."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._text = ""  # The latest context.
        self._tokens: Tokens = np.empty(0, np.int32)
        self._starts = [_PieceStart(0, 0)]

    @property
    def lead(self) -> str:
        """The last piece of the latest context. What follows it may change its tokens."""
        return self._text[self._starts[-1].characters :]

    def encode(self, context: str) -> Tokens:
        self._forget_changed_pieces(context)
        characters, tokens = self._starts.pop()  # The last shared piece may go on, so it is encoded again.
        runs = [self._tokens[:tokens]]
        for piece in self._encoder.pieces(context[characters:]):
            self._starts.append(_PieceStart(characters, tokens))
            runs.append(self._encoder.encode_piece(piece))
            characters += len(piece)
            tokens += len(runs[-1])
        self._text = context
        self._tokens = joined(runs)
        return self._tokens

    def _forget_changed_pieces(self, context: str) -> None:
        def still_differs(forgotten: int) -> bool:
            return not context.startswith(self._text[: self._starts[-forgotten].characters])

        if not context.startswith(self._text):
            shared = len(self._starts) - first_failing(still_differs, len(self._starts))
            del self._starts[max(1, shared) :]
