"""Chat completions with bounded concurrency and retries, a token budget, and a cache on disk."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from types import ModuleType
from typing import Any

from rwx_lightning.errors import InputError
from rwx_lightning.extras import needing_extra
from rwx_lightning.judging.budget import TokenBudget
from rwx_lightning.judging.cache import AnswerCache, cache_key
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.judging import EndpointSettings, Seat

TOO_LONG = "the session does not fit the model's context"

_BYTES_PER_TOKEN = 3
_MAX_FAILURES_IN_A_ROW = 64
_RETRY_TEMPERATURE = 0.7
_SEEDS_PER_ATTEMPT = 1000
_LOCKS_PER_SLOT = 64  # There are enough locks that two different requests seldom share one.

_OPENAI_HOST = re.compile(r"openai\.(azure\.)?com")
_ABOUT_THE_LENGTH = re.compile(r"context|too long|too large", re.IGNORECASE)
_ABOUT_THE_SCHEMA = re.compile("response_format|json_schema")


class NoAnswerError(Exception):
    """One request got no usable answer. The message never quotes the server, which may echo a key or a session."""


def estimated_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN


@cache
def _client(openai: ModuleType, base_url: str, key_variable: str, timeout: float, retries: int) -> Any:
    api_key = os.environ.get(key_variable) or "none"  # The client insists on a key, though a local server needs none.
    return openai.OpenAI(base_url=base_url, api_key=api_key, timeout=timeout, max_retries=retries)


class Endpoint:
    """Sends requests to OpenAI-compatible servers, from any number of threads.

    `key` is the setting that messages name: `judge` or `server`. Make an endpoint only if it will be asked something,
    and before any long work, since this is where a missing `openai` package is reported.
    """

    def __init__(self, settings: EndpointSettings, cache_dir: Path, key: str) -> None:
        with needing_extra("judge", f"{key}.base_url"):
            import openai

        self._openai = openai
        self._settings = settings
        self._key = key
        self._cache = AnswerCache(cache_dir, key)
        self._budget = TokenBudget(settings.token_budget)
        self._slots = threading.Semaphore(settings.concurrency)
        self._request_locks = [threading.Lock() for _ in range(_LOCKS_PER_SLOT * settings.concurrency)]
        self._failures_in_a_row = 0

    def complete[T](self, seat: Seat, request: Json, sample: int, parse: Callable[[Json], T], used: Counter[str]) -> T:
        """The answer to a request, from the cache if it is there. What it cost is added to `used`.

        `parse` reads a choice, or raises ValueError to ask again. `sample` tells equal requests apart.
        """
        # OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
        limit = "max_completion_tokens" if _OPENAI_HOST.search(seat.base_url) else "max_tokens"
        request = {"model": seat.model, limit: self._settings.max_tokens} | request
        stored_as = cache_key(request, self._settings.extra_body, sample)

        # Equal requests take the same lock, so the second waits and then finds the first one's answer.
        with self._request_locks[int(stored_as, 16) % len(self._request_locks)]:
            with suppress(FileNotFoundError, ValueError):
                answer = parse(self._cache.read(stored_as))
                used["answers from the cache"] += 1
                return answer
            choice, answer = self._ask_until_parsed(seat, request, sample, parse, used)
            self._cache.write(stored_as, choice)
            return answer

    def _ask_until_parsed[T](
        self, seat: Seat, request: Json, sample: int, parse: Callable[[Json], T], used: Counter[str]
    ) -> tuple[Json, T]:
        for attempt in range(self._settings.attempts):
            seeded = request | {"seed": _SEEDS_PER_ATTEMPT * attempt + sample}
            if attempt and not request["temperature"]:  # At temperature 0, it would fail in the same way again.
                seeded["temperature"] = _RETRY_TEMPERATURE
            choice = self._send(seat, seeded, used)
            with suppress(ValueError):
                return choice, parse(choice)
        if choice["finish_reason"] == "length":
            raise NoAnswerError("its answers were cut off")
        raise NoAnswerError("its answers were malformed")

    def _send(self, seat: Seat, request: Json, used: Counter[str]) -> Json:
        """Send one request, within the limits on context, concurrency and tokens. Returns its first choice."""
        prompt = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False)
        most_tokens = estimated_tokens(prompt) + self._settings.max_tokens
        if most_tokens > self._settings.context_tokens:
            raise NoAnswerError(f"the session does not fit {self._key}.context_tokens")

        with self._slots:
            if not self._budget.reserve(most_tokens):
                raise NoAnswerError(f"{self._key}.token_budget is spent")
            try:
                reply = self._post(seat, request)
            except NoAnswerError:
                self._budget.settle(most_tokens, spent=0)
                raise
            usage = reply.get("usage") or {}
            spent = usage.get("total_tokens") or most_tokens
            self._budget.settle(most_tokens, spent)
        used.update(calls=1, tokens=spent)

        choices = reply.get("choices") or [{}]
        return {field: choices[0].get(field) for field in ("message", "finish_reason")}

    def _post(self, seat: Seat, request: Json) -> Json:
        """The server's reply. The client itself retries timeouts, rate limits and server errors."""
        openai = self._openai
        client = _client(openai, seat.base_url, seat.api_key_env, self._settings.timeout, self._settings.retries)
        try:
            reply = client.post("/chat/completions", body=request | self._settings.extra_body, cast_to=object)
        except openai.APIStatusError as error:
            raise self._refusal(error.status_code, str(error), seat, request) from None
        except openai.APITimeoutError:
            raise self._failure("it timed out") from None
        except (openai.APIError, ValueError):
            raise self._failure("it could not be reached") from None
        self._failures_in_a_row = 0
        return reply if isinstance(reply, dict) else {}

    def _refusal(self, status: int, complaint: str, seat: Seat, request: Json) -> Exception:
        """The error for an HTTP status. A wrong key or address ends the run, since every request would fail alike."""
        answered = f"{self._key}: the endpoint answered HTTP {status}"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return InputError(f"{answered}; check the key in ${seat.api_key_env}.")
        if status == HTTPStatus.NOT_FOUND:
            return InputError(f"{answered}; check base_url and model.")
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE) and _ABOUT_THE_LENGTH.search(
            complaint
        ):
            return NoAnswerError(TOO_LONG)
        if "response_format" in request and _ABOUT_THE_SCHEMA.search(complaint):
            return self._failure(f"HTTP {status}; try {self._key}.structured=false")
        return self._failure(f"HTTP {status}")

    def _failure(self, cause: str) -> Exception:
        """Count a failed call, and make its error. One failure loses one answer, but many in a row end the run."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row < _MAX_FAILURES_IN_A_ROW:
            return NoAnswerError(cause)
        return InputError(
            f"{self._key}: {self._failures_in_a_row} calls in a row failed ({cause}); run again to resume."
        )
