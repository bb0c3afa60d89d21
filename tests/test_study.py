"""The study's environment and its batched sampler. The study itself is `make study`."""

import json

import pytest
import torch

from benchmarks.study import agent
from benchmarks.study.environment import OUTAGE, SPLITS, play, tasks
from benchmarks.study.scripted_hints import with_fix_hints, with_placebos
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.template_choice import PACKAGED
from rwx_lightning.tool_calls.faults import checked_calls
from tests.samples import tiny_model, tiny_tokenizer


def written(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def right_turns(task):
    domain, values = task.domain, {name: value for name, (value, _) in task.wanted.items()}
    update = written(f"{domain.verb}_{domain.noun}", {"id": task.reference} | values)
    return [written(f"find_{domain.noun}", {"name": task.name}), update, "Done."]


def demonstration(task, turns=None):
    """It repeats a call that fails."""
    session, turns = next(game := play(task)), turns or right_turns(task)
    try:
        while True:
            done = sum(message.get("is_error") is False for message in session["messages"])
            session = game.send(turns[done])
    except StopIteration as end:
        return end.value


def test_no_record_or_held_out_tool_is_in_two_splits():
    drawn = {split: tasks(split, 300) for split in SPLITS}
    names = [name for own in drawn.values() for name in {task.name for task in own}]
    nouns = [noun for split, own in drawn.items() if "-tasks" not in split for noun in {t.domain.noun for t in own}]
    assert (len(names), len(nouns)) == (len(set(names)), len(set(nouns)))


def test_every_task_can_be_done_and_outages_are_not_blamed():
    sessions = [Session.model_validate(demonstration(task)) for split in SPLITS for task in tasks(split, 40)]
    assert {session.outcome for session in sessions} == {"success"}
    assert {call.kind for session in sessions for call in checked_calls(session)} == {None, "infrastructure"}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"priority": "urgent"}, "is not one of"),
        ({"days": "two"}, "is not of type"),
        ({"days": None}, "is a required property"),
        ({"id": "TI1"}, "no such ticket"),
        ({"days": 99}, "saved"),
    ],
)
def test_a_mistake_fails_and_the_user_complains(changes, said):
    task = next(task for task in tasks("train", 9)[::4] if OUTAGE not in str(demonstration(task)))
    arguments = {"id": task.reference} | {name: value for name, (value, _) in task.wanted.items()} | changes
    call = {"name": "update_ticket", "arguments": {key: value for key, value in arguments.items() if value}}
    next(game := play(task))
    assert said in game.send(f"<tool_call>{json.dumps(call)}</tool_call>")["messages"][-1]["content"]
    assert game.send("Done.")["messages"][-1]["content"].startswith("That is wrong. I asked for")
    with pytest.raises(StopIteration) as end:
        game.send("Sorry.")
    assert end.value.value["outcome"] == "failure"


def test_a_scripted_hint_names_the_fix_and_a_placebo_is_another_turns():
    task = next(task for task in tasks("train", 9)[::4] if OUTAGE not in str(demonstration(task)))
    find, update, done = right_turns(task)
    right = task.wanted["priority"][0]
    wrong = "low" if right != "low" else "high"
    played = [
        [find, update, done],
        [find, update.replace(right, wrong), done],
        [update, done],
        [find, "All set.", done],
    ]
    sessions = [with_fix_hints(demonstration(task, turns), task) for turns in played]

    def hints():
        return [[(m["hint"], m["faulty_span"]) for m in s["messages"] if "hint" in m] for s in sessions]

    arguments = json.dumps(json.loads(update.split("\n")[1])["arguments"])
    value, call = (
        f'The user wants "priority": "{right}". Call update_ticket with {arguments}',
        'Your next call must start with {"name": "find_ticket"',
    )
    assert hints() == [[], [(value, wrong)], [(call, "update_ticket")], []]
    sessions = list(with_placebos(sessions, 0))
    assert hints() == [[], [(call, wrong)], [(value, "update_ticket")], []]


def test_only_a_sessions_first_mistake_gets_a_scripted_hint():
    task = next(task for task in tasks("train", 9)[::4] if OUTAGE not in str(demonstration(task)))
    session = with_fix_hints(demonstration(task, [written("update_ticket", {"id": "TI1"})]), task)
    flags = [message.get("is_bad_turn", False) for message in session["messages"] if message["role"] == "assistant"]
    assert flags == [True] + [False] * 5


@pytest.mark.parametrize("model_type", ["llama", "granite"])
def test_the_sampler_writes_what_generate_does(monkeypatch, model_type):
    monkeypatch.setattr(agent, "AT_ONCE", 3)
    monkeypatch.setattr(agent, "MAX_TURN_TOKENS", 6)
    model, tokenizer, chosen = (
        tiny_model(model_type, vocab_size=len(tiny_tokenizer())),
        tiny_tokenizer(),
        tasks("train", 5),
    )
    tokenizer.chat_template = PACKAGED.read_text()
    sessions = agent.roll_out(model, tokenizer, chosen, seed=0, temperature=1e-6)
    model.set_attn_implementation("sdpa")
    for session in sessions:
        messages = session["messages"]
        for index in (1, 3):
            prompt = tokenizer.apply_chat_template(messages[:index], session["tools"], add_generation_prompt=True)
            written = model.generate(torch.tensor([prompt["input_ids"]]), max_new_tokens=6, do_sample=False)[0, -6:]
            assert messages[index]["content"] == tokenizer.decode(written)
