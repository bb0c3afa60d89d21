"""A written turn is read back into the message that the template would render it from."""

import json

import numpy as np
import pytest

from rwx_lightning.generation.drafts import Draft
from rwx_lightning.generation.replies import ReplyReader
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import ChatTemplate
from rwx_lightning.tool_calls.toolbox import Toolbox
from tests.samples import tokenizer_for

THINKING = ["qwen3", "qwen3_5_think", "glm4moe", "glm5_2", "gptoss"]
ONE_CALL = ["llama3_1", "gptoss"]
ARGUMENTS = {"note": "two words", "days": 6}


def reading(name):
    tokenizer = tokenizer_for(name)
    renderer = Renderer(ChatTemplate(tokenizer, tokenizer.chat_template, {}), [])
    reader = ReplyReader(renderer, tokenizer, {tokenizer.eos_token_id})

    def read(text, tools=()):
        tokens = tokenizer.encode(text, add_special_tokens=False)
        assert not reader.stops.intersection(tokens[:-1])
        return reader.read(Draft(np.array([0]), reader.stops, len(tokens), written=tokens), Toolbox(list(tools)))

    return renderer, read


def calls_in(reply):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in reply.message.get("tool_calls", [])]


@pytest.mark.parametrize("name", [*THINKING, "qwen2_5", "llama3_1", "mistral_nemo", "mistral_medium_3_5"])
def test_turns_are_read_back(name):
    renderer, read = reading(name)
    thought = {"reasoning_content": "I think.\nTwice."} if name in THINKING else {}
    for count in (0, 1) if name in ONE_CALL else (0, 1, 2):
        call = {"id": "call00001", "type": "function", "function": {"name": "a.b_c", "arguments": ARGUMENTS}}
        message = {"role": "assistant", "content": "" if count else "It is <b>6</b>.", **thought}
        rendered = message | {"thinking": thought["reasoning_content"]} if thought else dict(message)
        if count:
            rendered["tool_calls"] = [call] * count
        text = renderer.turn([EXAMPLE_REQUEST, rendered], None, 1, with_reasoning=True).target
        reply = read(text)
        assert calls_in(reply) == [("a.b_c", json.dumps(ARGUMENTS))] * count
        assert {key: value for key, value in reply.message.items() if key != "tool_calls"} == message
        assert (reply.is_cut_off, reply.has_unreadable_call) == (False, False)
        if count:
            assert read(text[: text.rindex("words")]).has_unreadable_call


def test_gpt_oss_names_its_channel_before_the_tool():
    _, read = reading("gptoss")
    header = "<|start|>assistant<|channel|>commentary to=functions.find <|constrain|>json<|message|>"
    reply = read(f'<|channel|>analysis<|message|>Look.<|end|>{header}{{"a": 1}}<|call|>')
    assert (reply.message["reasoning_content"], reply.message["content"]) == ("Look.", "")
    assert calls_in(reply) == [("find", '{"a": 1}')]


def test_mistakes_in_a_call():
    _, read = reading("qwen3")
    broken = read('Now.\n<tool_call>\n{"name": "find", "arguments": {"a": six}}\n</tool_call><|im_end|>')
    assert (broken.message["content"], calls_in(broken)) == ("Now.", [("find", '{"a": six}')])
    as_a_string = read('<tool_call>\n{"name": "find", "arguments": "{}"}\n</tool_call><|im_end|>')
    assert calls_in(as_a_string) == [("find", '"{}"')]
    assert read("<tool_call>\nI will look.<|im_end|>").has_unreadable_call
    thinking_aloud = read("<think>\nI could write <tool_call>.\n</think>\n\nNo.<|im_end|>")
    assert (thinking_aloud.message["content"], thinking_aloud.has_unreadable_call) == ("No.", False)


def test_json_in_an_answer_is_no_call_of_llamas():
    _, read = reading("llama3_1")
    reply = read('Your record is {"name": "Kim", "age": 6}.<|eot_id|>')
    assert (calls_in(reply), reply.has_unreadable_call) == ([], False)


def test_other_forms_of_llamas_calls():
    _, read = reading("llama3_1")
    typed = read('<|python_tag|>{"type": "function", "name": "go", "parameters": {"zip": "1"}}<|eot_id|>')
    assert (typed.message["content"], calls_in(typed)) == ("", [("go", '{"zip": "1"}')])
    assert read('{"name": "go", "parameters": {}}; {"name": "go", "parameters": {}}<|eot_id|>').has_unreadable_call


@pytest.mark.parametrize("written", ['{"arguments": {}, "name": "go"}', '{"name": "go"}'])
def test_what_a_server_would_take_as_a_call_is_one(written):
    _, read = reading("qwen3")
    reply = read(f"<tool_call>\n{written}\n</tool_call><|im_end|>")
    assert (reply.message["content"], calls_in(reply)) == ("", [("go", "{}")])


@pytest.mark.parametrize("schema", [{"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}])
@pytest.mark.parametrize("value", ["12345", None])
def test_an_optional_text_stays_a_text(schema, value):
    renderer, read = reading("qwen3_5_think")
    call = {"id": "call00001", "type": "function", "function": {"name": "go", "arguments": {"zip": value}}}
    turn = {"role": "assistant", "content": "", "tool_calls": [call]}
    text = renderer.turn([EXAMPLE_REQUEST, turn], None, 1, with_reasoning=True).target
    reply = read(text, [{"name": "go", "parameters": {"properties": {"zip": schema}}}])
    assert calls_in(reply) == [("go", json.dumps({"zip": value}))]


def test_a_template_with_no_calls_still_reads_answers():
    _, read = reading("llama3")
    assert read("Six.<|eot_id|>").message == {"role": "assistant", "content": "Six."}
