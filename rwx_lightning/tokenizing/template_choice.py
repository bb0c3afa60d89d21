"""Choose the chat template: the model's own if it shows all that the data holds, else the packaged one, else none."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.sessions.schema import PROMPT_ROLES, Session
from rwx_lightning.sessions.tool_schemas import tools_to_show
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, ChatMessage, example_call, example_result, example_turn
from rwx_lightning.tokenizing.segments import SessionTokenizer, TokenSettings
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError, Tools

PACKAGED = Path(__file__).parents[1] / "batching" / "chatml.jinja"  # The docs give users this path.

_CLOCK = re.compile(r"""strftime_now\(\s*(?P<quote>["'])(?P<format>.*?)(?P=quote)\s*\)""")

_Needs = dict[str, str]  # Each feature that the template must show, with the first `FILE:LINE` that has it.


class ChosenTemplate(NamedTuple):
    """The template to train with. Its source still reads the clock, so that it can be saved with the model."""

    source: str
    stand_in_reason: str | None  # What the model's own template does wrong, if the packaged one stands in.


class _Example(NamedTuple):
    """A conversation whose rendering holds `Zshown` only if the template shows a certain feature."""

    messages: list[ChatMessage]
    tools: Tools = None


class _Fault(NamedTuple):
    """Why a template cannot be used."""

    reason: str  # Completes "the chat template ...".
    where: str | None = None  # The first session that it would fail on.


@dataclass(frozen=True)
class TemplateSetup:
    """Gets from a model's tokenizer to a `SessionTokenizer`, in the same way for training and for evaluation."""

    tokenizer: PreTrainedTokenizerBase
    given: str | None  # The source of a template that the user chose. Nothing stands in for it.
    today: date  # What the template's clock shows.

    def choose(self, sessions: Iterable[tuple[str, Session]], variables: dict[str, Any]) -> ChosenTemplate:
        """A template that shows all that `sessions` hold. Each session comes after its `FILE:LINE`."""
        needs = _needs(sessions)
        source = self._preferred_source(needs)
        fault: _Fault | None = _Fault("is missing")
        if source:
            fault = _first_fault(ChatTemplate(self.tokenizer, source, variables), needs)
        if fault is None:
            return ChosenTemplate(source, stand_in_reason=None)
        if self.given is None and self._speaks_chatml(source):
            return ChosenTemplate(PACKAGED.read_text(encoding="utf-8"), fault.reason)
        reason = fault.reason
        if fault.where is not None:
            reason += f", as in {fault.where}"
        raise InputError(f"model.chat_template: the chat template {reason}; set this key to a file with one that fits.")

    def session_tokenizer(self, source: str, settings: TokenSettings) -> SessionTokenizer:
        return SessionTokenizer(self.tokenizer, _stop_clock(source, self.today), settings)

    def identity(self) -> list[Any]:
        """For a cache's key: all of this set-up that can change a token."""
        templates = self.given or self.tokenizer.chat_template
        identity = [templates, self.tokenizer.special_tokens_map, self.tokenizer.backend_tokenizer.to_str()]
        if "strftime_now" in str(templates):
            identity.append(self.today)
        return identity

    def _preferred_source(self, needs: _Needs) -> str:
        """Empty if there is no template at all."""
        if self.given is not None:
            return self.given
        if not self.tokenizer.chat_template:
            return ""
        # Some tokenizers have a second template for sessions with tools, which any list of tools selects.
        tools: Tools = [{}] if "tools" in needs else None
        return str(self.tokenizer.get_chat_template(tools=tools))

    def _speaks_chatml(self, source: str) -> bool:
        has_its_tokens = {"<|im_start|>", "<|im_end|>"} <= set(self.tokenizer.get_added_vocab())
        if not source:
            return has_its_tokens
        # Some tokenizers carry ChatML's tokens although their model speaks another format.
        return has_its_tokens and "<|im_start|>" in source and "<|im_sep|>" not in source


def read_template(file: Path | None) -> str | None:
    """The source of the template that `model.chat_template` names, if it names one."""
    if not file:
        return None
    with blaming("model.chat_template", "name a Jinja file"):
        return file.read_text(encoding="utf-8-sig")


def _stop_clock(source: str, today: date) -> str:
    """Replace the template's readings of the clock by their values at the start of `today`."""

    def reading(call: re.Match[str]) -> str:
        return call["quote"] + today.strftime(call["format"]) + call["quote"]

    return _CLOCK.sub(reading, source)


def _needs(sessions: Iterable[tuple[str, Session]]) -> _Needs:
    needs: _Needs = {}
    for where, session in sessions:
        for feature in _features(session):
            needs.setdefault(feature, where)
    return needs


def _features(session: Session) -> Iterator[str]:
    """What a template must show for this session to be trained on as it was recorded."""
    yield "messages"
    if tools_to_show(session):
        yield "tools"
    for index, message in enumerate(session.messages):
        if message.role in PROMPT_ROLES and index == 0:  # A later one is the `Arranger`'s concern.
            yield "system prompts"
        elif message.role == "tool":
            yield "tool results"
        elif message.tool_calls:
            yield "parallel tool calls" if len(message.tool_calls) > 1 else "tool calls"


def _examples(template: ChatTemplate) -> dict[str, _Example]:
    """An example of each feature."""
    plain = example_call(template.arguments('{"key": "value"}'), "first")
    marked = example_call(template.arguments('{"key": "Zshown"}'), "second")
    system = {"role": "system", "content": "Zshown"}
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
    tool = {"type": "function", "function": {"name": "Zshown", "description": "A tool.", "parameters": parameters}}
    plain_result = example_result(plain, "Zresult")
    marked_result = example_result(marked, "Zresult")
    return {
        "messages": _Example([{"role": "user", "content": "Zshown"}]),
        "system prompts": _Example([system, EXAMPLE_REQUEST]),
        "tools": _Example([EXAMPLE_REQUEST], [tool]),
        "tool calls": _Example([EXAMPLE_REQUEST, example_turn(marked), marked_result]),
        "parallel tool calls": _Example([EXAMPLE_REQUEST, example_turn(plain, marked), plain_result, marked_result]),
        "tool results": _Example([EXAMPLE_REQUEST, example_turn(plain), example_result(plain, "Zshown")]),
    }


def _first_fault(template: ChatTemplate, needs: _Needs) -> _Fault | None:
    for feature, example in _examples(template).items():
        if feature not in needs:
            continue
        try:
            text = template.render(example.messages, example.tools, prompt=True)
        except TemplateError as error:
            return _Fault(f"cannot render {feature} ({error})", needs[feature])
        if "Zshown" not in text:
            return _Fault(f"drops {feature}", needs[feature])
    return None
