"""Choose the chat template: the model's own if it shows all that the data holds, else the packaged one, else none."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.sessions.schema import Session
from rwx_lightning.sessions.tool_schemas import tools_to_show
from rwx_lightning.tokenizing.template import (
    EXAMPLE_REQUEST,
    ChatMessage,
    ChatTemplate,
    TemplateError,
    Tools,
    example_call,
    example_result,
    example_turn,
)

PACKAGED = Path(__file__).parents[1] / "batching" / "chatml.jinja"  # The docs give users this path.


def read_template(file: Path | None) -> str | None:
    """The source of the template that `model.chat_template` names, if it names one."""
    with blaming("model.chat_template", "name a Jinja file"):
        return file.read_text(encoding="utf-8-sig") if file else None


def features(session: Session) -> Iterator[str]:
    """What a template must show for this session to be trained on as it was recorded."""
    yield "messages"
    if tools_to_show(session):
        yield "tools"
    for index, message in enumerate(session.messages):
        if message.role in ("system", "developer") and index == 0:  # A later one is the `Arranger`'s concern.
            yield "system prompts"
        elif message.role == "tool":
            yield "tool results"
        elif message.tool_calls:
            yield "parallel tool calls" if len(message.tool_calls) > 1 else "tool calls"


def _examples(template: ChatTemplate) -> dict[str, tuple[list[ChatMessage], Tools]]:
    """For each feature, a conversation whose rendering holds `Zshown` only if the template shows the feature."""
    plain = example_call(template.arguments('{"key": "value"}'), "first")
    marked = example_call(template.arguments('{"key": "Zshown"}'), "second")
    system = {"role": "system", "content": "Zshown"}
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
    tool = {"type": "function", "function": {"name": "Zshown", "description": "A tool.", "parameters": parameters}}
    results = [example_result(call, "Zresult") for call in (plain, marked)]
    return {
        "messages": ([{"role": "user", "content": "Zshown"}], None),
        "system prompts": ([system, EXAMPLE_REQUEST], None),
        "tools": ([EXAMPLE_REQUEST], [tool]),
        "tool calls": ([EXAMPLE_REQUEST, example_turn(marked), results[1]], None),
        "parallel tool calls": ([EXAMPLE_REQUEST, example_turn(plain, marked), *results], None),
        "tool results": ([EXAMPLE_REQUEST, example_turn(plain), example_result(plain, "Zshown")], None),
    }


def _first_fault(template: ChatTemplate, needed: dict[str, str]) -> tuple[str, str] | None:
    """What the template does wrong, and to which feature."""
    for feature, (messages, tools) in _examples(template).items():
        try:
            if feature in needed and "Zshown" not in template.render(messages, tools, prompt=True):
                return f"drops {feature}", feature
        except TemplateError as error:
            return f"cannot render {feature} ({error})", feature
    return None


def choose_template(
    tokenizer: PreTrainedTokenizerBase, given: str | None, variables: dict[str, Any], needed: dict[str, str]
) -> tuple[str, str | None]:
    """The template's source and, if the packaged one stands in, why. `needed` maps a feature to a `FILE:LINE`."""
    source = given
    if source is None and tokenizer.chat_template:
        source = tokenizer.get_chat_template(tools=[{}] if "tools" in needed else None)
    fault = _first_fault(ChatTemplate(tokenizer, source, variables), needed) if source else ("is missing", "")
    if fault is None:
        return str(source), None
    reason, feature = fault
    # Some tokenizers carry ChatML's tokens although their model speaks another format.
    is_chatml = {"<|im_start|>", "<|im_end|>"} <= set(tokenizer.get_added_vocab()) and (
        not source or ("<|im_start|>" in source and "<|im_sep|>" not in source)
    )
    if given is None and is_chatml:
        return PACKAGED.read_text(encoding="utf-8"), reason
    if feature:
        reason += f", as in {needed[feature]}"
    raise InputError(f"model.chat_template: the chat template {reason}; set this key to a file with one that fits.")
