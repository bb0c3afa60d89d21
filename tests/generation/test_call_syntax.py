"""Calls are read back in whatever syntax a chat template writes them."""

import json

import pytest

from rwx_lightning.generation.call_syntax import CallSyntax
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.segments import SessionTokenizer, TokenSettings
from rwx_lightning.tool_calls.toolbox import Toolbox
from tests.samples import (
    answer,
    session,
    tokenizer_for,
    user,
)
from tests.tickets import exchange

SYNTAXES = "qwen2_5 qwen3 qwen3_5_think glm4moe glm5_2 llama3_1 gptoss gemma4 mistral_nemo lfm2_2_5 olmo3_instruct"


@pytest.mark.parametrize("name", SYNTAXES.split())
def test_calls_are_read_in_each_templates_syntax(name):
    tokenizer = tokenizer_for(name)
    sessions = SessionTokenizer(
        tokenizer,
        tokenizer.chat_template,
        TokenSettings(
            max_length=999,
            long="drop",
            template_kwargs={},
            hint_format="{hint}",
            earlier_hints=False,
            correct_reasoning=False,
            focus="turn",
        ),
    )
    arguments = {"id": "42", "note": "two words, or three", "days": 6, "urgent": True, "tags": ["a", "b"]}
    tools = Toolbox([{"name": "update_ticket", "parameters": {"properties": {"id": {"type": "string"}}}}])
    for calls in ([arguments], [{}], [arguments, {"days": 1}])[: 2 if name in ("llama3_1", "gptoss") else 3]:
        turn = answer(None, tool_calls=[exchange("update_ticket", given, "")[0]["tool_calls"][0] for given in calls])
        recorded = Session.model_validate(session("s", user("Go"), turn))
        text = tokenizer.decode(sessions.segments(recorded)[0].turns[0].targets)
        syntax = CallSyntax(sessions.renderer(recorded))
        read = [(call.name, json.loads(call.arguments)) for call in syntax.calls(text, tools)]
        assert read == [("update_ticket", given) for given in calls]
        if calls[0]:
            assert syntax.calls(text[: text.index("or three")], tools) is None
    assert syntax.calls("I cannot do that.", tools) == []
