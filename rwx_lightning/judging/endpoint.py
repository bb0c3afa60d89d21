"""Chat completions with bounded concurrency and retries, a token budget, and a cache on disk."""

import json
import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from types import ModuleType
from typing import Any

from rwx_lightning.console import tell
from rwx_lightning.errors import InputError
from rwx_lightning.extras import needing_extra
from rwx_lightning.judging import dialects
from rwx_lightning.judging.budget import TokenBudget
from rwx_lightning.judging.cache import AnswerCache, cache_key
from rwx_lightning.judging.complaints import complaint_in
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.judging import EndpointSettings, JudgeSettings, Seat

TOO_LONG = "the session does not fit the model's context"

_BYTES_PER_TOKEN = 3
_MAX_FAILURES_IN_A_ROW = 64
_MAX_SHOWN_COMPLAINTS = 3  # For each HTTP status.
_RETRY_TEMPERATURE = 0.7
_SEEDS_PER_ATTEMPT = 1000
_LOCKS_PER_SLOT = 64  # There are enough locks that two different requests seldom share one.

_BAD_FIELD_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_TOO_LONG_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_ABOUT_THE_LENGTH = re.compile(r"context|too long|too large", re.IGNORECASE)
_ABOUT_THE_SCHEMA = re.compile("response_format|json_schema")


class NoAnswerError(Exception):
    """One request got no usable answer. The message never quotes the server, which may echo a key or a session."""


class _RefusedError(Exception):
    """The server answered with an error. `complaint` is its cause, with no session text and no key."""

    def __init__(self, status: int, complaint: str) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.complaint = complaint

    @property
    def is_about_length(self) -> bool:
        return self.status in _TOO_LONG_STATUSES and bool(_ABOUT_THE_LENGTH.search(self.complaint))

    @property
    def in_full(self) -> str:
        if self.complaint:
            return f"{self} ({self.complaint})"
        return str(self)


def estimated_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN


def _prompt_tokens(request: Json) -> int:
    return estimated_tokens(json.dumps([request["messages"], request.get("tools")], ensure_ascii=False))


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
        self._refused_fields: dict[tuple[str, str], set[str]] = defaultdict(set)  # By address and model.
        self._shown_complaints: dict[int, set[str]] = defaultdict(set)  # By HTTP status.
        self._telling = threading.Lock()  # It guards the two above, so that nothing is told twice.

    def complete[T](self, seat: Seat, request: Json, sample: int, parse: Callable[[Json], T], used: Counter[str]) -> T:
        """The answer to a request, from the cache if it is there. What it cost is added to `used`.

        `parse` reads a choice, or raises ValueError to ask again. `sample` tells equal requests apart.
        """
        request = {"model": seat.model, dialects.limit_field(seat.base_url): self._settings.max_tokens} | request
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
            choice = self._send(seat, request | {"seed": _SEEDS_PER_ATTEMPT * attempt + sample}, used)
            with suppress(ValueError):
                return choice, parse(choice)
            if isinstance(self._settings, JudgeSettings):  # A model under evaluation must keep its settings.
                request = self._for_another_attempt(seat, request, choice)
        if choice["finish_reason"] == "length":
            raise NoAnswerError(f"its answers were cut off by {self._key}.max_tokens")
        raise NoAnswerError("its answers were malformed")

    def _for_another_attempt(self, seat: Seat, request: Json, failed: Json) -> Json:
        """At temperature 0, a judge would fail in the same way again. And hidden reasoning can use up its limit."""
        changed = request | {"temperature": request["temperature"] or _RETRY_TEMPERATURE}
        if failed["finish_reason"] == "length":
            limit = dialects.limit_field(seat.base_url)
            changed[limit] = min(2 * request[limit], self._settings.context_tokens - _prompt_tokens(request))
        return changed

    def _send(self, seat: Seat, request: Json, used: Counter[str]) -> Json:
        """Send one request, within the limits on context, concurrency and tokens. Returns its first choice."""
        most_tokens = _prompt_tokens(request) + request[dialects.limit_field(seat.base_url)]
        if most_tokens > self._settings.context_tokens:
            raise NoAnswerError(f"the session does not fit {self._key}.context_tokens")

        with self._slots:
            if not self._budget.reserve(most_tokens):
                raise NoAnswerError(f"{self._key}.token_budget is spent")
            try:
                reply = self._post_in_its_dialect(seat, request)
            except NoAnswerError:
                self._budget.settle(most_tokens, spent=0)
                raise
            usage = reply.get("usage") or {}
            spent = usage.get("total_tokens") or most_tokens
            self._budget.settle(most_tokens, spent)
        used.update(calls=1, tokens=spent)

        choices = reply.get("choices") or [{}]
        return {field: choices[0].get(field) for field in ("message", "finish_reason")}

    def _post_in_its_dialect(self, seat: Seat, request: Json) -> Json:
        """The server's reply. A field counts as refused only once the request has worked without it."""
        refused = self._refused_fields[seat.base_url, seat.model]
        while True:
            sent = dialects.without(refused, request)
            try:
                reply = self._post(seat, sent)
            except _RefusedError as refusal:
                # What the user put in `extra_body` stays, so its refusal is reported.
                suspects = dialects.suspects(refusal.complaint, sent) - self._settings.extra_body.keys()
                if not suspects or refusal.is_about_length or refusal.status not in _BAD_FIELD_STATUSES:
                    raise self._error_for(refusal, seat, request) from None
                refused = refused | suspects
            else:
                self._remember(seat, refused)
                return reply

    def _remember(self, seat: Seat, refused: set[str]) -> None:
        with self._telling:
            known = self._refused_fields[seat.base_url, seat.model]
            if "temperature" in refused - known:
                tell(f"{self._key}: {seat.model} refuses a temperature, so it samples at its own.")
            self._refused_fields[seat.base_url, seat.model] = known | refused

    def _post(self, seat: Seat, request: Json) -> Json:
        """The client itself retries timeouts, rate limits and server errors."""
        openai = self._openai
        client = _client(openai, seat.base_url, seat.api_key_env, self._settings.timeout, self._settings.retries)
        extra_body = self._settings.extra_body
        removed = {field for field, value in extra_body.items() if value is None}
        body = {field: value for field, value in (request | extra_body).items() if field not in removed}
        try:
            reply = client.post("/chat/completions", body=body, cast_to=object)
        except openai.APIStatusError as error:
            raise _RefusedError(error.status_code, complaint_in(error.body, request, client.api_key)) from None
        except openai.APITimeoutError:
            raise self._failure("it timed out") from None
        except (openai.APIError, ValueError):
            raise self._failure("it could not be reached") from None
        self._failures_in_a_row = 0
        return reply if isinstance(reply, dict) else {}

    def _error_for(self, refusal: _RefusedError, seat: Seat, request: Json) -> Exception:
        """A wrong key or address ends the run, since every request would fail alike."""
        answered = f"{self._key}: the endpoint answered {refusal.in_full}"
        if refusal.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return InputError(f"{answered}; check the key in ${seat.api_key_env}.")
        if refusal.status == HTTPStatus.NOT_FOUND:
            return InputError(f"{answered}; check base_url and model.")
        self._show_if_new(refusal, answered)
        if refusal.is_about_length:
            return NoAnswerError(TOO_LONG)
        if "response_format" in request and _ABOUT_THE_SCHEMA.search(refusal.complaint):
            return self._failure(f"{refusal}; try {self._key}.structured=false", refusal.complaint)
        return self._failure(str(refusal), refusal.complaint)

    def _show_if_new(self, refusal: _RefusedError, answered: str) -> None:
        """A server's own words go only to the terminal, and never into a file."""
        with self._telling:
            shown = self._shown_complaints[refusal.status]
            if refusal.complaint not in shown and len(shown) < _MAX_SHOWN_COMPLAINTS:
                shown.add(refusal.complaint)
                tell(f"{answered}.")

    def _failure(self, cause: str, complaint: str = "") -> Exception:
        """Count a failed call, and make its error. One failure loses one answer, but many in a row end the run."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row < _MAX_FAILURES_IN_A_ROW:
            return NoAnswerError(cause)
        if complaint:
            cause += f": {complaint}"
        failed = f"{self._failures_in_a_row} calls in a row failed ({cause})"
        return InputError(f"{self._key}: {failed}; mend that, and run again to resume.")
