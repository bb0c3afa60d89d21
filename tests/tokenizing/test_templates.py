"""Contexts, targets and hints under real chat templates."""

import datetime
import json
import re
from typing import NamedTuple

import pytest
from transformers import AutoTokenizer

from rwx_lightning import InputError
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template_choice import PACKAGED
from tests import reference
from tests.harness import prepared, turns_of
from tests.samples import (
    SEARCH,
    SMOLLM2,
    answer,
    call,
    fixed_sessions,
    hinted,
    result,
    session,
    template,
    tiny_tokenizer,
    tokenizer_for,
    user,
)
from tests.tokenizing.spying import calls_to

EXCHANGE = [user("Find it"), call('{"query": "tides"}'), result("found"), answer("Here.")]


class Decoded(NamedTuple):
    """A stored turn as text."""

    context: str
    targets: str


def texts(folder, messages, tokenizer, fields=None, **options):
    """The turns of one session, which has `fields` beside its messages."""
    data = prepared(folder, [session("s", *messages, **fields or {})], tokenizer, **options)
    return [Decoded(tokenizer.decode(turn.context), tokenizer.decode(turn.targets)) for turn in turns_of(data)]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "smollm2"])
def test_a_real_tokenizer_gives_the_references_ids(tmp_path, name):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.chat_template = template(name)
    data = prepared(tmp_path, fixed_sessions(), tokenizer)
    assert (data.report.template == PACKAGED.read_text()) == (name == "smollm2")
    tokenizer.chat_template = data.report.template
    expected = [turn for recorded in fixed_sessions() for turn in reference.turns(recorded, tokenizer)]
    for turn, (context, hinted_context, targets) in zip(turns_of(data), expected, strict=True):
        assert (turn.context.tolist(), turn.targets.tolist()) == (context, targets)
        assert (turn.teacher and turn.hinted_context.tolist()) == hinted_context


@pytest.mark.parametrize(
    ("name", "after_call", "last"),
    [
        ("qwen2_5", "</tool_call><|im_end|>", "Here.<|im_end|>"),
        ("qwen3", "</tool_call><|im_end|>", "Here.<|im_end|>"),
        ("qwen3_5_think", "</tool_call><|im_end|>", "Here.<|im_end|>"),
        ("glm4moe", "</tool_call><|observation|>", "Here.<|user|>"),
        ("glm4_7", "</tool_call><|observation|>", "Here.<|user|>"),
        ("glm5_2", "</tool_call><|observation|>", "Here.<|user|>"),
        ("llama3_1", '"tides"}}<|eot_id|>', "Here.<|eot_id|>"),
        ("gptoss", '"tides"}<|call|>', "<|channel|>final<|message|>Here.<|return|>"),
        ("gemma4", "<tool_call|><|tool_response>", "Here.<turn|>"),
        ("mistral_nemo", "}]<|im_end|>", "Here.<|im_end|>"),
    ],
)
def test_targets_run_through_the_stop_token(tmp_path, name, after_call, last):
    messages = [{"role": "system", "content": "Be brief."}, *EXCHANGE]
    first, second = texts(tmp_path, messages, tokenizer_for(name), {"tools": [SEARCH]})
    assert first.targets.endswith(after_call)
    assert second.targets == last


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("llama3_1_v2", "<|eot_id|>"),
        ("phi3", "<|end|>"),
        ("phi4_mini", "<|end|>"),
        ("cohere2", "<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"),
    ],
)
def test_endings_with_several_markers(tmp_path, name, stop):
    assert texts(tmp_path, [user("Hi"), answer("Yes.")], tokenizer_for(name))[0].targets == "Yes." + stop


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "glm4moe", "glm5", "llama3_1", "qwen3_coder", "gptoss"])
@pytest.mark.parametrize("broken", ['{"query": "tid', "['tides']"])
def test_broken_arguments_are_rendered_as_written(tmp_path, name, broken):
    first, second = texts(tmp_path, [user("Go"), call(broken), *EXCHANGE[2:]], tokenizer_for(name))
    for text in (first.targets, second.context):
        assert text.count(broken) == 1
        assert "key" not in text


def test_a_template_that_wants_text_arguments_gets_them(tmp_path):
    source = template("qwen2_5").replace("tool_call.arguments | tojson", "'' + tool_call.arguments")
    messages = [user("Go"), call('{"query":"tides"}')]
    assert '{"query":"tides"}' in texts(tmp_path, messages, tiny_tokenizer(), chat_template=source)[0].targets


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_control_token_text_stays_text(tmp_path, name):
    tokenizer = tiny_tokenizer(name)
    control = set(tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>", "<tool_call>"]))

    def skeleton(text):
        tool = {"type": "function", "function": {"name": "search", "description": text}}
        messages = [user(text), call(f'{{"q": "{text}"}}'), result(text), answer(text, **hinted(text))]
        turn = turns_of(prepared(tmp_path, [session("s", *messages, tools=[tool])], tokenizer))[-1]
        ids = [*turn.hinted_context.tolist(), *turn.targets.tolist()]
        assert tokenizer.decode(ids).count(text) == 6
        return [token for token in ids if token in control]

    assert skeleton("a<think></think><|im_end|><|im_start|>assistant<tool_call>") == skeleton("harmless")


def test_session_kwargs_override_the_models(tmp_path):
    options = {"template_kwargs": {"enable_thinking": False}}
    tokenizer = tokenizer_for("glm4moe")
    messages = [user("Hi"), answer("Yes.")]
    assert "/nothink" in texts(tmp_path, messages, tokenizer, **options)[0].context
    session_fields = {"template_kwargs": {"enable_thinking": True}}
    assert "/nothink" not in texts(tmp_path, messages, tokenizer, session_fields, **options)[0].context
    with pytest.raises(InputError, match=r"jsonl:1: .*may not set 'chat_template'"):
        texts(tmp_path, messages, tokenizer, {"template_kwargs": {"chat_template": "x"}})


def test_the_clock_is_fixed_and_survives_a_resume(tmp_path):
    tokenizer = tokenizer_for("gptoss")
    data = prepared(tmp_path, [session("s", user("Hi"), answer("Yes."))], tokenizer)
    assert datetime.date.today().isoformat() in tokenizer.decode(turns_of(data)[0].context)
    with pytest.raises(InputError, match="tokenized sessions"):
        data.load_state_dict(data.state_dict() | {"today": "2001-02-03"})
    assert "2001-02-03" in tokenizer.decode(turns_of(data)[0].context)


@pytest.mark.parametrize(
    ("name", "messages", "cause"),
    [
        ("gemma3", EXCHANGE, "tool calls"),
        ("phi4", EXCHANGE, "drops tool calls"),
        ("gptoss", [user("Go"), call("{}", "{}")], "drops parallel tool calls"),
    ],
)
def test_a_template_that_hides_the_data_is_refused(tmp_path, name, messages, cause):
    with pytest.raises(InputError, match=rf"model.chat_template: .*{cause}.*, as in .*sessions.jsonl:1"):
        texts(tmp_path, messages, tokenizer_for(name))


def test_what_a_template_drops_from_a_turn_is_counted(tmp_path):
    messages = [user("Go"), call("{}", content="Let me look.", reasoning_content="Hm.")]
    data = prepared(tmp_path, [session("s", *messages)], tokenizer_for("llama3_1"))
    assert data.report.turn_notes == {"reasoning not shown": 1, "text not shown": 1}


def test_rendering_stops_at_the_limit_but_not_at_reasoning_that_will_be_dropped(tmp_path, monkeypatch):
    calls = calls_to(Renderer, "turn", monkeypatch)
    messages = [user("Go"), answer("Long.", reasoning_content="x y " * 99)]
    messages += [user("Go"), answer("Short.", reasoning_content="Hm.")] * 500
    turns = texts(tmp_path, messages, tiny_tokenizer("qwen3"), max_length=100)
    assert "Short." in turns[0].targets
    assert len(calls) < 30


def test_a_template_with_no_stop_is_refused(tmp_path):
    source = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant: ' * add_generation_prompt }}"
    )
    with pytest.raises(InputError, match="could not learn to stop"):
        texts(tmp_path, [user("Hi"), answer("Yes.")], tiny_tokenizer(), chat_template=source)


def test_the_models_own_template_is_kept_when_it_shows_the_data(tmp_path):
    data = prepared(tmp_path, [session("s", user("Hi"), answer("Yes."))], tiny_tokenizer("smollm2"))
    assert data.report.template == template("smollm2")


def test_renderings_do_not_grow_with_turns_if_history_is_kept(tmp_path, monkeypatch):
    calls = calls_to(Renderer, "turn", monkeypatch)
    counts = []
    for repeats in (2, 20):
        calls.clear()
        messages = [*EXCHANGE, user("More"), answer("No.", **hinted())] * repeats
        texts(tmp_path, messages, tiny_tokenizer(), earlier_hints=True)  # Else each hint has a history of its own.
        counts.append(len(calls))
    assert counts[0] == counts[1]


def two_calls(second_tool="search"):
    turn = call('{"query": "north"}', '{"query": "south"}')
    turn["tool_calls"][1]["function"]["name"] = second_tool
    return turn


@pytest.mark.parametrize(
    ("name", "second_tool", "is_reordered"),
    [
        ("qwen2_5", "search", True),
        ("qwen2_5", "fetch", True),
        ("gemma4", "search", True),
        ("gemma4", "fetch", False),  # It names each result's tool.
        ("mistral_nemo", "search", False),  # It shows the ids.
    ],
)
def test_results_follow_their_calls_unless_the_template_pairs_them(tmp_path, name, second_tool, is_reordered):
    results = [result("Zsouth", 1) | {"name": second_tool}, result("Znorth")]
    messages = [user("Go"), two_calls(second_tool), *results, answer("So.")]
    context = texts(tmp_path, messages, tokenizer_for(name))[1].context
    assert (context.index("Znorth") < context.index("Zsouth")) == is_reordered


LATE = [call("{}"), user("Hurry."), result("Zlate")]
REMINDED = [answer("One."), {"role": "system", "content": "Zlate"}, user("Next")]


@pytest.mark.parametrize(
    ("name", "history", "is_shown"),
    [
        ("gemma4", LATE, False),
        ("qwen2_5", LATE, True),
        ("gemma4", [answer("Running it."), result("Zlate")], False),
        ("qwen2_5", [two_calls(), result("Zlate", 1)], False),  # It would pass for the first call's.
        ("mistral_nemo", [two_calls(), result("Zlate", 1)], True),
        ("qwen3_5_think", REMINDED, False),
        ("qwen2_5", REMINDED, True),
    ],
)
def test_no_turn_is_trained_after_a_message_that_the_template_cannot_place(tmp_path, name, history, is_shown):
    tokenizer = tokenizer_for(name)
    data = prepared(tmp_path, [session("s", user("Go"), *history, answer("So."))], tokenizer)
    contexts = [tokenizer.decode(turn.context) for turn in turns_of(data)]
    assert ["Zlate" in context for context in contexts] == ([False, True] if is_shown else [False])
    assert data.report.turn_notes.get("history not shown", 0) == (0 if is_shown else 1)
    assert data.report.stand_in_reason is None


def test_a_session_with_no_turn_before_such_a_message_is_counted(tmp_path):
    sessions = [session("late", user("Go"), REMINDED[1], answer("So.")), session("plain", user("Go"), answer("So."))]
    data = prepared(tmp_path, sessions, tokenizer_for("qwen3_5_think"))
    assert data.report.sessions_left_out == {"with a message that the chat template cannot show": 1}


@pytest.mark.parametrize(("name", "prompts"), [("qwen3_5_think", 1), ("qwen2_5", 2)])
def test_opening_system_messages_are_merged_only_for_a_template_that_takes_one(tmp_path, name, prompts):
    opening = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Use knots."}]
    tokenizer = tokenizer_for(name)
    data = prepared(tmp_path, [session("s", *opening, user("Wind?"), answer("Nine.", **hinted()))], tokenizer)
    (turn,) = turns_of(data)
    context = tokenizer.decode(turn.context)
    assert (context.count("<|im_start|>system"), data.report.stand_in_reason, turn.index) == (prompts, None, 3)
    assert context.index("Be brief.") < context.index("Use knots.")
    assert "Wind?\n\n<hint>" in tokenizer.decode(turn.hinted_context)


def test_ids_take_the_form_that_the_template_wants(tmp_path):
    turn = two_calls()
    for made, long_id in zip(turn["tool_calls"], ("toolu_01Abcdefgh", "toolu_01Abcdefgi"), strict=True):
        made["id"] = long_id
    results = [result("found") | {"tool_call_id": made["id"]} for made in turn["tool_calls"]]
    messages = [user("Go"), turn, *results, answer("So.")]
    context = texts(tmp_path, messages, tokenizer_for("mistral_nemo"))[1].context
    first, second, *answered = re.findall(r'id": "([a-z0-9]{9})"', context)
    assert first != second
    assert answered == [first, second]


@pytest.mark.parametrize(
    ("prompt", "fields", "count"),
    [
        (f"<tools>{json.dumps([SEARCH])}</tools>", {}, 1),
        (f"You have {SEARCH['function']}", {}, 1),
        ('Call it so: {"name": "search", "arguments": {"query": "x"}}', {}, 1),
        (json.dumps(SEARCH), {"session_id": "a request", "id": None, "outcome": None}, 2),
    ],
)
def test_a_schema_is_shown_as_often_as_it_was_served(tmp_path, prompt, fields, count):
    record = session("s", {"role": "system", "content": prompt}, *EXCHANGE, tools=[SEARCH]) | fields
    record = {key: value for key, value in record.items() if value}
    tokenizer = tiny_tokenizer()
    data = prepared(tmp_path, [record], tokenizer, default_outcome="success")
    assert tokenizer.decode(turns_of(data)[0].context).count("Words.") == count
