"""Write turns again through a server. A reply is None where it cannot be had."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from rwx_lightning.evaluation.mistakes import Case
from rwx_lightning.judging.endpoint import Endpoint, NoAnswerError
from rwx_lightning.judging.judges import in_order
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.sessions.hinting import append_hint
from rwx_lightning.sessions.schema import Json, Message
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.settings.judging import Seat

_SENT_FIELDS = {"role": True, "content": True, "tool_call_id": True, "reasoning_content": True}


class Request(NamedTuple):
    case: Case
    with_hint: bool
    sample: int
    temperature: float


def as_reply(message: Json) -> Json:
    (reply,) = normal_messages([message | {"role": "assistant"}])
    pair_results([reply])
    return Message.model_validate(reply).model_dump(include={*_SENT_FIELDS, "tool_calls"}, exclude_none=True)


def from_server(
    settings: EvaluateSettings, name: str, requests: list[Request], faults: Counter[str]
) -> Iterator[Json | None]:
    server = settings.server
    endpoint = Endpoint(server, settings.output / "server_cache", "server")
    seat = Seat(model=name, base_url=str(server.base_url), api_key_env=server.api_key_env)

    def parse(choice: Json) -> Json:
        if not isinstance(choice["message"], dict):
            raise ValueError("no message")
        return as_reply(dict(choice["message"]))

    def generate(request: Request) -> Json | NoAnswerError:
        session, turn = request.case.cleared.session, request.case.turn
        calls = {"tool_calls": {"__all__": {"id": True, "type": True, "function": {"name", "arguments"}}}}
        fields: Any = _SENT_FIELDS | calls
        messages = [{"content": ""} | m.model_dump(include=fields, exclude_none=True) for m in session.messages[:turn]]
        if request.with_hint:
            append_hint(messages, settings.model.hint_format, request.case.hint or "")
        variables = settings.model.template_kwargs | (session.template_kwargs or {})
        body = {"messages": messages, "temperature": request.temperature}
        body |= {key: value for key, value in (("tools", session.tools), ("chat_template_kwargs", variables)) if value}
        try:
            return endpoint.complete(seat, body, request.sample + 100 * settings.seed, parse, Counter())
        except NoAnswerError as error:
            return error

    for reply in in_order(generate, requests, server.concurrency):
        faults.update([str(reply)] if isinstance(reply, NoAnswerError) else [])
        yield None if isinstance(reply, NoAnswerError) else reply
