"""Put a question about a session to one or several judges, and check their answers."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from rwx_lightning.errors import InputError
from rwx_lightning.judging.endpoint import Endpoint
from rwx_lightning.judging.quoting import quoted, transcript
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.judging import JudgeSettings

PROMPTS = Path(__file__).with_name("prompts")

_OUTLINE_OF_TYPE = {"string": '"a sentence"', "boolean": "true | false"}
# For each request that may be in flight, `in_order` has so many threads, and reads so many items ahead.
_THREADS_PER_SLOT = 2
_ITEMS_AHEAD_PER_SLOT = 32


class Answer(BaseModel):
    """What a judge must answer to one question. Each subclass declares a question, and the fields of its answer.

    A subclass's docstring is part of its JSON schema, and so of the request and of the key that it is cached under.
    """

    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})
    question: ClassVar[str]  # The name of its file in `prompts`, without `.md`.
    seats: ClassVar[int] = 1  # How many judges are asked.


class Judges:
    """The models that answer questions about sessions. A seat is the place of one of them on a question's panel."""

    def __init__(self, settings: JudgeSettings, cache_dir: Path) -> None:
        self._settings = settings
        self._endpoint = Endpoint(settings, settings.cache_dir or cache_dir, "judge")
        self._prompts = _read_prompts(settings.prompts)
        if unknown := settings.seats.keys() - self._prompts.keys():
            raise InputError(f"judge.seats: {min(unknown)!r} is none of {', '.join(sorted(self._prompts))}.")

    def models(self, kind: type[Answer]) -> list[str]:
        """The model in each seat of a question."""
        return [self._settings.seat(kind.question, number).model for number in range(kind.seats)]

    def ask[A: Answer](
        self, kind: type[A], about: Cleared, used: Counter[str], length: int | None = None, **facts: Any
    ) -> list[A]:
        """An answer from each seat. The judges see the first `length` messages, and each fact under its name."""
        request = self._request(kind, about, length, facts)
        shown_messages = len(about.session.messages[:length])
        parse = partial(_parse, kind, shown_messages)
        answers = []
        for number in range(kind.seats):
            seat = self._settings.seat(kind.question, number)
            answers.append(self._endpoint.complete(seat, request, number, parse, used))
        return answers

    def _request(self, kind: type[Answer], about: Cleared, length: int | None, facts: Json) -> Json:
        schema = _schema(kind)
        # The session comes before the question, so that a server's prefix cache serves all questions about it.
        parts = [
            transcript(about, length),
            *(quoted(name, value) for name, value in facts.items()),
            self._prompts[kind.question],
            f"Answer with one JSON object and nothing else:\n{_outline(schema)}",
        ]
        request: Json = {
            "messages": [
                {"role": "system", "content": self._prompts["system"]},
                {"role": "user", "content": "\n\n".join(parts)},
            ],
            # One model may fill several seats, and its votes are worth more than one only if they are sampled.
            "temperature": self._settings.temperature if kind.seats > 1 else 0,
        }
        if self._settings.structured:
            json_schema = {"name": kind.question, "schema": schema, "strict": True}
            request["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return request


def _read_prompts(user_folder: Path | None) -> dict[str, str]:
    """The text of each prompt by its name. A file in the user's folder replaces the packaged one."""
    files = {path.stem: path for path in PROMPTS.glob("*.md")}
    if user_folder:
        replacements = {path.stem: path for path in user_folder.glob("*.md")}
        if not replacements or replacements.keys() - files.keys():
            raise InputError(f"judge.prompts: name a folder of .md files called as those in {PROMPTS}.")
        files |= replacements
    return {name: path.read_text(encoding="utf-8-sig") for name, path in files.items()}


@cache
def _schema(kind: type[Answer]) -> Json:
    return kind.model_json_schema()


def _outline(schema: Json) -> str:
    """An outline such as `{"reason": "a sentence", "turns": [integer, ...]}`. A small model would copy out a schema."""
    if "properties" in schema:
        fields = [f'"{name}": {_outline(field)}' for name, field in schema["properties"].items()]
        return "{" + ", ".join(fields) + "}"
    choices = [json.dumps(value) for value in schema.get("enum", [])]
    choices += [_outline(option) for option in schema.get("anyOf", [])]
    if choices:
        return " | ".join(choices)
    if "items" in schema:
        return f"[{_outline(schema['items'])}, ...]"
    return _OUTLINE_OF_TYPE.get(schema["type"], str(schema["type"]))


def _parse[A: Answer](kind: type[A], shown_messages: int, choice: Json) -> A:
    """The answer in a choice, or else a ValueError. Its validators get `shown_messages` as their context."""
    if choice.get("finish_reason") == "length":
        raise ValueError("cut off")
    message = choice.get("message") or {}
    # A server that enforces no schema may put thinking before the object, or a code fence around it.
    _, _, text = str(message.get("content")).rpartition("</think>")
    written_object = text[text.index("{") : text.rindex("}") + 1]
    return kind.model_validate_json(written_object, strict=True, context=shown_messages)


def in_order[T, U](work: Callable[[T], U], items: Iterable[T], concurrency: int) -> Iterator[U]:
    """`map` on threads. It reads ahead, so that one slow item leaves no connection idle, but only so far."""
    pool = ThreadPoolExecutor(_THREADS_PER_SLOT * concurrency)
    max_pending = _ITEMS_AHEAD_PER_SLOT * concurrency
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while len(pending) > max_pending or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
