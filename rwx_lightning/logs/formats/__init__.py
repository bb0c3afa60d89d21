"""The log formats, a module each.

To add a format, write a module here with two functions, and a line for it in `_MODULES`. `tau.py` is an example.

    def matches(record: Json) -> bool:
        Whether a parsed record is of this format. It must not change the record.

    def read(record: Json) -> Iterator[Item]:
        Yield each session as a dictionary with `messages`. If a record is only one request, yield a `Call` instead
        (see `sessions.calls`), and the reader joins the calls into sessions.

`read` may take the record apart, and need only find the messages and the tools. The reader then normalises them, makes
ids, and looks for opt-outs. For a bad record, raise `RecordError`, to which the reader adds the file and the line.
If only a piece of it is in an unknown shape, yield an `Unread` for that piece.

To test the format, add a sample to `FORMATS` in tests/log_samples.py. Users find it in the table in docs/logs.md.
"""

from collections.abc import Callable, Iterable
from importlib import import_module

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError

Read = Callable[[Json], Iterable[Item | Unread]]

# Each value of the setting `format`, with its module. `detect` takes the first that matches, and the later ones match
# broadly, as `api` does any record with messages. So put a new format first, and make its `matches` narrow.
_MODULES = {
    "claude_code": "agents.claude_code",
    "codex": "agents.codex",
    "gemini_cli": "agents.gemini_cli",
    "openhands": "agents.openhands",
    "swe_agent": "agents.swe_agent",
    "inspect_ai": "inspect_ai",
    "langsmith": "langsmith",
    "litellm": "litellm",
    "tau2_bench": "tau2",
    "tau_bench": "tau",
    "atif": "atif",
    "potato": "potato",
    "preferences": "preferences",
    "sharegpt": "sharegpt",
    "otel": "otel",
    "openinference": "otel",
    "langfuse": "langfuse",
    "sessions": "api",
    "openai": "api",
    "responses": "api",
    "anthropic": "api",
    "gemini": "api",
}
_FORMATS = {name: import_module(f"{__name__}.{module}") for name, module in _MODULES.items()}


def _detect(record: Json) -> Iterable[Item | Unread]:
    for candidate in _FORMATS.values():
        if candidate.matches(record):
            return candidate.read(record)
    if "function" in record or "parameters" in record or "input_schema" in record:
        raise RecordError("this is a tool's schema, not a session; pass its file as `tools`")
    raise RecordError("the record has no `messages`, and is in no format that docs/logs.md lists")


def is_known(record: Json) -> bool:
    return any(candidate.matches(record) for candidate in _FORMATS.values())


def is_built_in(name: str | Json) -> bool:
    return isinstance(name, str) and "." not in name


def chosen(name: str | Json) -> Read:
    """The `read` that `format` names: a built-in one, a user's by its import path, or an object for Hydra to build."""
    if name == "detect":
        return _detect
    if is_built_in(name):
        if name not in _FORMATS:
            raise InputError(f"format: {name!r} is none of detect, {', '.join(_FORMATS)}.")
        return _FORMATS[str(name)].read
    from hydra.utils import get_object, instantiate

    with blaming("format", "name a function that can be imported"):
        if isinstance(name, dict):
            return instantiate(name)
        return get_object(name)
