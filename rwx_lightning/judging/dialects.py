"""Servers that call themselves OpenAI-compatible each refuse other fields. A request is sent again without those.

The fields are learned from the refusals, since neither an address nor a model's name tells what is behind it.
"""

import re

from rwx_lightning.sessions.schema import Json

# OpenAI's reasoning models refuse `temperature` and `top_p`, and Gemini refuses `seed`.
_OPTIONAL = frozenset({"temperature", "seed", "top_p"})
# These are no part of OpenAI's API. The last two are fields of a message.
_EXTENSIONS = frozenset(
    {"top_k", "min_p", "repetition_penalty", "repeat_penalty", "generation_config", "reasoning", "reasoning_content"}
)
_OLD_LIMIT = "max_tokens"
_NEW_LIMIT = "max_completion_tokens"

_OPENAI_HOST = re.compile(r"openai\.(azure\.)?com")


def limit_field(base_url: str) -> str:
    """OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else."""
    if _OPENAI_HOST.search(base_url):
        return _NEW_LIMIT
    return _OLD_LIMIT


def field_names(request: Json) -> set[str]:
    """Those of the request, and those of its messages."""
    return {*request, *(field for message in request["messages"] for field in message)}


def suspects(complaint: str, sent: Json) -> set[str]:
    """The fields to try without: those that a complaint names, or else all the extensions."""
    fields = field_names(sent)
    words = set(re.findall(r"\w+", complaint))
    named = fields & words & (_OPTIONAL | _EXTENSIONS)
    if _OLD_LIMIT in fields and {_OLD_LIMIT, _NEW_LIMIT} <= words:  # Such a model, behind another address.
        named.add(_OLD_LIMIT)
    return named or fields & _EXTENSIONS


def without(refused: set[str], request: Json) -> Json:
    """The request without the refused fields. The limit on tokens is never lost, but takes its other name."""
    sent = _without_fields(refused, request)
    sent["messages"] = [_without_fields(refused, message) for message in request["messages"]]
    if _OLD_LIMIT in refused:
        sent[_NEW_LIMIT] = request[_OLD_LIMIT]
    return sent


def _without_fields(refused: set[str], fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in refused}
