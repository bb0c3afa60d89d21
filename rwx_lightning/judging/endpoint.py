"""Chat completions with bounded concurrency and retries, a token budget, and a cache on disk."""

import hashlib
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.judging import EndpointSettings, Seat
from rwx_lightning.versions import Stored

T = TypeVar("T")

_FAILURES_IN_A_ROW = 64


class NoAnswerError(Exception):
    """Its message holds nothing that the server said, since a server may echo a key or a session."""


def estimated_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // 3


@cache
def _client(base_url: str, key_variable: str, timeout: float, retries: int) -> Any:
    from openai import OpenAI  # Late, since it takes most of a second to load.

    return OpenAI(
        base_url=base_url, api_key=os.environ.get(key_variable) or "none", timeout=timeout, max_retries=retries
    )


class Endpoint:
    def __init__(self, settings: EndpointSettings, cache_dir: Path, key: str) -> None:
        """`key` is the setting that messages name."""
        self._settings, self._cache_dir, self._key = settings, cache_dir, key
        self._slots, self._lock = threading.Semaphore(settings.concurrency), threading.Lock()
        self._same_request = [threading.Lock() for _ in range(64 * settings.concurrency)]
        self._committed = self._failures = 0
        Stored.JUDGE_CACHE.version_in(cache_dir, key)

    def complete(self, seat: Seat, request: Json, sample: int, parse: Callable[[Json], T], used: Counter[str]) -> T:
        """`parse` reads a choice, or raises ValueError to ask again. `sample` tells equal requests apart."""
        # OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
        limit = "max_completion_tokens" if re.search(r"openai\.(azure\.)?com", seat.base_url) else "max_tokens"
        request = {"model": seat.model, limit: self._settings.max_tokens} | request
        name = hashlib.sha256(
            json.dumps([request, self._settings.extra_body, sample], sort_keys=True).encode()
        ).hexdigest()
        path = self._cache_dir / name[:2] / f"{name}.json"
        with self._same_request[int(name, 16) % len(self._same_request)]:
            try:
                answer = parse(json.loads(path.read_bytes()))
            except (FileNotFoundError, ValueError):
                pass
            else:
                used["answers from the cache"] += 1
                return answer
            for attempt in range(self._settings.attempts):
                # At temperature 0 a second try would fail in the same way.
                again = {"temperature": 0.7} if attempt and not request["temperature"] else {}
                choice = self._send(seat, request | again | {"seed": 1000 * attempt + sample}, used)
                try:
                    answer = parse(choice)
                except ValueError:
                    continue
                if not path.parent.exists():
                    Stored.JUDGE_CACHE.mark(self._cache_dir)
                with whole_file(path, shared=True) as draft:  # Another shard may have asked the same.
                    draft.write_text(json.dumps(choice))
                return answer
        raise NoAnswerError(
            "its answers were " + ("cut off" if choice.get("finish_reason") == "length" else "malformed")
        )

    def _send(self, seat: Seat, request: Json, used: Counter[str]) -> Json:
        settings = self._settings
        estimate = estimated_tokens(json.dumps([request["messages"], request.get("tools")], ensure_ascii=False))
        if estimate + settings.max_tokens > settings.context_tokens:
            raise NoAnswerError(f"the session does not fit {self._key}.context_tokens")
        with self._slots:
            reserved = spent = estimate + settings.max_tokens
            with self._lock:
                if settings.token_budget is not None and self._committed + reserved > settings.token_budget:
                    raise NoAnswerError(f"{self._key}.token_budget is spent")
                self._committed += reserved
            try:
                reply = self._post(seat, request)
                spent = (reply.get("usage") or {}).get("total_tokens") or reserved
            except NoAnswerError:
                spent = 0
                raise
            finally:
                with self._lock:
                    self._committed += spent - reserved
        used.update({"calls": 1, "tokens": spent})
        choice: Json = (reply.get("choices") or [{}])[0]
        return {key: choice.get(key) for key in ("message", "finish_reason")}

    def _post(self, seat: Seat, request: Json) -> Json:
        import openai

        client = _client(seat.base_url, seat.api_key_env, self._settings.timeout, self._settings.retries)
        try:
            reply = client.post("/chat/completions", body=request | self._settings.extra_body, cast_to=object)
        except openai.APIStatusError as error:
            if error.status_code in (401, 403, 404):
                fix = f"the key in ${seat.api_key_env}" if error.status_code != 404 else "base_url and model"
                raise InputError(f"{self._key}: the endpoint answered HTTP {error.status_code}; check {fix}.") from None
            if error.status_code in (400, 413) and re.search(r"context|too long|too large", str(error), re.IGNORECASE):
                raise NoAnswerError("the session does not fit the model's context") from None
            refuses_schema = "response_format" in request and re.search("response_format|json_schema", str(error))
            failure = f"HTTP {error.status_code}" + (f"; try {self._key}.structured=false" if refuses_schema else "")
        except (openai.APIError, ValueError) as error:
            failure = "it timed out" if isinstance(error, openai.APITimeoutError) else "it could not be reached"
        else:
            self._failures = 0
            return reply if isinstance(reply, dict) else {}
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            raise InputError(f"{self._key}: {self._failures} calls in a row failed ({failure}); run again to resume.")
        raise NoAnswerError(failure)
