"""Write turns again through an OpenAI-compatible server."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rwx_lightning.evaluation.inputs import SERVER_CACHE
from rwx_lightning.evaluation.regenerate.requests import CHAT_FIELDS, Request, as_reply
from rwx_lightning.judging.endpoint import Endpoint, NoAnswerError
from rwx_lightning.judging.judges import in_order
from rwx_lightning.sessions.hinting import append_hint
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluatedModelSettings, EvaluateSettings
from rwx_lightning.settings.judging import Seat

_MAX_SAMPLES = 100  # The limit of `regenerate.samples`. It keeps the samples of different seeds apart.

# What the server is sent of each message, as pydantic's `include`.
_CALL_FIELDS = {"id": True, "type": True, "function": {"name", "arguments"}}
_SENT_FIELDS: Any = dict.fromkeys(CHAT_FIELDS, True) | {"tool_calls": {"__all__": _CALL_FIELDS}}


def write_replies(
    settings: EvaluateSettings, model_name: str, requests: list[Request], missing: Counter[str]
) -> Iterator[Json | None]:
    """The reply to each request. One that cannot be had is None, and is counted in `missing` by reason."""
    server = settings.server
    endpoint = Endpoint(server, settings.output / SERVER_CACHE, "server")
    seat = Seat(model=model_name, base_url=str(server.base_url), api_key_env=server.api_key_env)

    def ask(request: Request) -> Json | NoAnswerError:
        sample = request.sample + _MAX_SAMPLES * settings.seed
        try:
            return endpoint.complete(seat, _body(request, settings.model), sample, _parse, Counter())
        except NoAnswerError as error:
            return error

    for reply in in_order(ask, requests, server.concurrency):
        if isinstance(reply, NoAnswerError):
            missing[str(reply)] += 1
            yield None
        else:
            yield reply


def _body(request: Request, model: EvaluatedModelSettings) -> Json:
    case = request.case
    session = case.session
    history = session.messages[: case.turn]
    messages = [{"content": ""} | message.model_dump(include=_SENT_FIELDS, exclude_none=True) for message in history]
    if request.condition.with_hint:
        append_hint(messages, model.hint_format, case.hint or "")
    body: Json = {"messages": messages, "temperature": request.temperature}
    if session.tools:
        body["tools"] = session.tools
    if template_kwargs := model.template_kwargs | (session.template_kwargs or {}):
        body["chat_template_kwargs"] = template_kwargs
    return body


def _parse(choice: Json) -> Json:
    if not isinstance(choice["message"], dict):
        raise ValueError("no message")
    return as_reply(choice["message"])
