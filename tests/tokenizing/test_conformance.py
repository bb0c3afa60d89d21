"""Every chat template that TRL ships is followed as far as docs/templates.md says, and refused beyond that."""

import copy
import json
import re

import pytest
from trl.chat_template_utils import supports_tool_calling

from rwx_lightning import InputError
from tests.harness import prepared, turns_of
from tests.samples import ROOT, SEARCH, TEMPLATES, answer, call, hinted, result, session, template, tokenizer_for, user

NAMES = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training"))
LEVELS = ["Tools and calls", "Calls", "Chat", "None"]


def documented_levels():
    """Each template's level, from the table in the docs. A row starts with a level and ends with its templates."""
    levels = {}
    for line in (ROOT / "docs/templates.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if line.startswith("|") and cells[0] in LEVELS:
            levels |= dict.fromkeys(cells[-1].replace(",", " ").split(), cells[0])
    return levels


DOCUMENTED = documented_levels()


def conversation(level, said):
    """`said` is in a request, a result and a hint."""
    messages = [
        user(f"Find {said}"),
        call('{"query": "tides"}', reasoning_content="First thought."),
        result(f"found {said}"),
        answer("Wrong.", reasoning_content="Second thought.", **hinted(f"Zhint {said}")),
        user("No"),
        answer("Right."),
    ]
    if level == "Chat":
        del messages[1:3]  # The call and its result.
    tools = [SEARCH] if level == "Tools and calls" else None
    return messages, tools


def served(tokenizer, messages, tools):
    """The template's own prompts: with arguments as objects, and as text."""
    for parse in (json.loads, str):
        history = copy.deepcopy(messages)
        for message in history:
            message["content"] = message["content"] or ""
            if "reasoning_content" in message:
                message["thinking"] = message["reasoning_content"]
            for made in message.get("tool_calls", []):
                made["function"]["arguments"] = parse(made["function"]["arguments"])
        try:
            yield tokenizer.apply_chat_template(history, tools=tools, add_generation_prompt=True, tokenize=False)
        except Exception:
            continue


def check(folder, name, level):
    tokenizer = tokenizer_for(name)
    control = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}

    def turns(said):
        messages, tools = conversation(level, said)
        data = prepared(folder, [session("s", *messages, tools=tools)], tokenizer, chat_template=template(name))
        return turns_of(data)

    messages, tools = conversation(level, "it")
    indices = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    plain = turns("it")
    for index, turn in zip(indices, plain, strict=True):
        context = tokenizer.decode(turn.context)
        targets = tokenizer.decode(turn.targets)
        # After the prompt comes only what is not trained: an empty think block, or a corrected turn's reasoning.
        prompt = next(prompt for prompt in served(tokenizer, messages[:index], tools) if context.startswith(prompt))
        rest = context.removeprefix(prompt)
        assert (turn.teacher and "Second thought." in rest) or re.fullmatch(r"(\s|<[^<>]+>)*", rest)
        assert (messages[index]["content"] or "tides") in targets
        assert turn.targets[-1] in control
        assert not re.match(r"\s*(<think>)?\s*</think>", targets)
        assert "Zhint" not in context + targets
        if turn.teacher:
            assert tokenizer.decode(turn.hinted_context).count("Zhint") == 1
            assert "thought." not in targets

    markers = "".join(control.values())
    for marked, harmless in zip(turns(markers), plain, strict=True):
        paths = [(turn.teacher or turn.student).path for turn in (marked, harmless)]
        assert markers in tokenizer.decode(paths[0]).replace(" ", "")  # Some templates break markers up themselves.
        assert [token for token in paths[0] if token in control] == [token for token in paths[1] if token in control]


@pytest.mark.parametrize("name", NAMES)
def test_a_template_conforms(tmp_path, name):
    reached = LEVELS.index(DOCUMENTED[name])
    for level in LEVELS[:reached]:
        with pytest.raises(InputError, match=r"model.chat_template: the chat template (drops|cannot render) \w+"):
            check(tmp_path, name, level)
    if DOCUMENTED[name] != "None":
        check(tmp_path, name, DOCUMENTED[name])
    if supports_tool_calling(tokenizer_for(name)):
        assert reached < LEVELS.index("Chat")


def test_at_least_84_are_trained_with_their_calls():
    assert sorted(DOCUMENTED) == NAMES
    assert sum(level in LEVELS[:2] for level in DOCUMENTED.values()) >= 84
