"""Have a model behind an OpenAI-compatible server write a turn."""

import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from rwx_lightning.console import tell
from rwx_lightning.evaluation.inputs import SERVER_CACHE
from rwx_lightning.judging.endpoint import Endpoint
from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.sessions.hinting import append_hint
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.settings.judging import Seat
from rwx_lightning.tool_calls.parsing import CALL_TAG

# The fields of a message that a model reads or writes, besides its calls. Flags, hints and labels are not among them.
_CHAT_FIELDS = ("role", "content", "tool_call_id", "reasoning_content")

# What the server is sent of each message, as pydantic's `include`.
_CALL_FIELDS = {"id": True, "type": True, "function": {"name", "arguments"}}
_SENT_FIELDS: Any = dict.fromkeys(_CHAT_FIELDS, True) | {"tool_calls": {"__all__": _CALL_FIELDS}}

_MORE_THAN_ANY_VOCABULARY = 2**30  # Under continuous batching, Transformers takes a `top_k` of 0 for 1.


class ServedModel:
    """One model at `server.base_url`. Any number of threads may ask it."""

    def __init__(self, settings: EvaluateSettings, name: str) -> None:
        server = settings.server
        self._model = settings.model
        self._endpoint = Endpoint(server, _cache_folder(settings), "server")
        self._seat = Seat(model=name, base_url=str(server.base_url), api_key_env=server.api_key_env)

    def reply(
        self, session: Session, history: list[Message], temperature: float, sample: int, hint: str | None = None
    ) -> Reply:
        """The turn after `history`, with the session's tools. Raises `NoAnswerError` if it cannot be had."""
        messages = [_as_sent(message) for message in history]
        if hint is not None:
            append_hint(messages, self._model.hint_format, hint)
        body: Json = {"messages": messages} | _sampling(temperature)
        if session.tools:
            body["tools"] = session.tools
        if template_kwargs := self._model.template_kwargs | (session.template_kwargs or {}):
            body["chat_template_kwargs"] = template_kwargs
        return self._endpoint.complete(self._seat, body, sample, _parse, Counter())


def _cache_folder(settings: EvaluateSettings) -> Path:
    """Each address has its own, since two servers may know different models by one name."""
    digest = hashlib.sha256(str(settings.server.base_url).encode()).hexdigest()
    return settings.output / SERVER_CACHE / digest[:16]


def announce_resuming(settings: EvaluateSettings) -> None:
    if settings.server.base_url and _cache_folder(settings).exists():
        tell("Resuming with the replies of an unfinished run. If the server's model has changed, name a new output.")


def forget_replies(settings: EvaluateSettings, is_complete: bool) -> bool:
    """End a run. Nothing tells when an address gets new weights, so replies are kept only for resuming.

    They stay only if some are missing and there is a `token_budget`, which is meant to be spent run by run. Returns
    whether a server's replies were forgotten.
    """
    goes_on = not is_complete and settings.server.token_budget is not None
    if goes_on or not settings.server.base_url:
        return False
    shutil.rmtree(settings.output / SERVER_CACHE, ignore_errors=True)
    return True


def _sampling(temperature: float) -> Json:
    """The model's own distribution, as in local generation. A server would fill in its defaults or the checkpoint's.

    Each server has its own names for these. The endpoint leaves out those that it refuses.
    """
    fields: Json = {"temperature": temperature, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
    for_transformers: Json = {"do_sample": temperature > 0, "repetition_penalty": 1.0}
    if temperature:
        fields |= {"top_p": 1.0, "top_k": -1, "min_p": 0.0}
        for_transformers |= {"top_k": _MORE_THAN_ANY_VOCABULARY, "min_p": 0.0}
    return fields | {"generation_config": json.dumps(for_transformers)}


def _as_sent(message: Message) -> Json:
    sent = {"content": ""} | message.model_dump(include=_SENT_FIELDS, exclude_none=True)
    if message.role == "tool" and not message.tool_call_id:  # It answers an unreadable call. Servers refuse that.
        sent["role"] = "user"
    if message.role == "developer":  # As it is rendered in training.
        sent["role"] = "system"
    if message.reasoning_content:  # vLLM reads only `reasoning`, and llama.cpp only `reasoning_content`.
        sent["reasoning"] = message.reasoning_content
    return sent


def _parse(choice: Json) -> Reply:
    """Reasoning and calls that the server left in the text move to fields of their own."""
    if not isinstance(choice["message"], dict):
        raise ValueError("no message")
    (turn,) = normal_messages([choice["message"] | {"role": "assistant"}])
    said = {field: turn[field] for field in (*_CHAT_FIELDS, "tool_calls") if turn.get(field) is not None}
    has_unreadable_call = CALL_TAG in said.get("content", "") and not said.get("tool_calls")
    reply = Reply(said, choice["finish_reason"] == "length", has_unreadable_call)
    reply.as_turn(0)  # A malformed message is asked for again, and is not cached.
    return reply
