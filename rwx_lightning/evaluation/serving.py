"""Have a model behind an OpenAI-compatible server write a turn."""

from collections import Counter
from typing import Any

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


class ServedModel:
    """One model at `server.base_url`. Any number of threads may ask it."""

    def __init__(self, settings: EvaluateSettings, name: str) -> None:
        server = settings.server
        self._model = settings.model
        self._endpoint = Endpoint(server, settings.output / SERVER_CACHE, "server")
        self._seat = Seat(model=name, base_url=str(server.base_url), api_key_env=server.api_key_env)

    def reply(
        self, session: Session, history: list[Message], temperature: float, sample: int, hint: str | None = None
    ) -> Reply:
        """The turn after `history`, with the session's tools. Raises `NoAnswerError` if it cannot be had."""
        messages = [_as_sent(message) for message in history]
        if hint is not None:
            append_hint(messages, self._model.hint_format, hint)
        body: Json = {"messages": messages, "temperature": temperature}
        if session.tools:
            body["tools"] = session.tools
        if template_kwargs := self._model.template_kwargs | (session.template_kwargs or {}):
            body["chat_template_kwargs"] = template_kwargs
        return self._endpoint.complete(self._seat, body, sample, _parse, Counter())


def _as_sent(message: Message) -> Json:
    sent = {"content": ""} | message.model_dump(include=_SENT_FIELDS, exclude_none=True)
    if message.role == "tool" and not message.tool_call_id:  # It answers an unreadable call. Servers refuse that.
        sent["role"] = "user"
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
