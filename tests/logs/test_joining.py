"""Requests are joined into sessions, in which each turn is trained once."""

import json
import random
from datetime import datetime, timedelta, timezone

import pytest

from rwx_lightning.logs.reader import Reader
from tests.log_samples import REQUEST, SYSTEM, exchange, without_keys
from tests.logs.comparing import essence, trained
from tests.samples import answer, hinted, random_sessions, user, write


def read(folder, records):
    """As `convert` gives them, but with those that opted out."""
    return [json.loads(line) for _, line in Reader(write(folder, records)).lines()]


@pytest.mark.parametrize("source", ["logs", "logs/**/*.jsonl"])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_requests_in_many_files_give_back_their_sessions(convert, tmp_path, source, seed):
    draw = random.Random(seed)
    records = []
    expected = {}
    for session in random_sessions(seed):
        messages = without_keys(session["messages"], "weight", "hint", "is_bad_turn", "faulty_span")
        expected[session["id"]] = essence(messages)
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            history = without_keys(messages[:index], "reasoning_content")
            seconds = 1.7e9 + index
            iso_time = datetime.fromtimestamp(seconds, timezone(timedelta(hours=1))).isoformat()
            time = draw.choice([seconds, iso_time])
            copies = draw.choice([1, 2])
            records += [exchange(history, message, session_id=session["id"], timestamp=time)] * copies
    draw.shuffle(records)
    for number in range(3):
        (tmp_path / f"logs/{number}").mkdir(parents=True)
        write(tmp_path / f"logs/{number}", records[number::3])
    assert {session["id"]: essence(session["messages"]) for session in convert(source)} == expected


def test_a_changed_context_splits_and_no_turn_is_trained_twice(tmp_path):
    first, second = answer("One."), answer("Two.")
    prompt = {"role": "system", "content": "You are a helper."}
    calls = [
        ([SYSTEM, REQUEST], first),
        ([prompt, user("A sub-task")], answer("Sub.")),
        ([SYSTEM, REQUEST, first, user("Wrong!")], second),
        ([SYSTEM, REQUEST, first, user("Wrong!")], answer("Regenerated.")),
        ([SYSTEM, user("A summary"), second, user("More")], answer("Three.")),
    ]
    records = [exchange(*call, session_id="s", user="u1") for call in calls]
    records[1]["opted_out"] = True
    records[-1]["outcome"] = "Success"
    parts = read(tmp_path, records)
    assert [(part["id"], len(part["messages"])) for part in parts] == [("s", 5), ("s#2", 3), ("s#3", 5), ("s#4", 5)]
    assert trained(parts) == ["One.", "Regenerated.", "Sub.", "Three.", "Two."]
    assert {(part["group"], part["user_id"], part["outcome"], part["opted_out"]) for part in parts} == {
        ("s", "u1", "success", True)
    }


def test_a_handoff_and_back_trains_each_turn_once_with_its_flag(convert):
    said = [user("u1"), answer("a1"), user("u2"), answer("b2"), user("u3"), answer("a3")]
    records = [
        exchange([SYSTEM | {"content": agent}, *said[:index]], said[index], session_id="s", stars=index)
        for agent, index in zip("ABA", (1, 3, 5), strict=True)
    ]
    records[2]["request"]["messages"][4] = said[3] | hinted()
    parts = convert(records)
    first, second = parts
    assert trained(parts) == ["a1", "a3", "b2"]
    assert second["messages"][-1]["hint"] == hinted()["hint"]
    assert (first["messages"][2]["record"], first["stars"]) == ({"stars": 1}, 5)


def test_rollouts_that_open_alike_stay_apart(tmp_path):
    records = []
    for outcome, text in (("failure", "Wrong."), ("success", "Right.")):
        calls = ([REQUEST], answer("Well.")), ([REQUEST, answer("Well."), user("Go")], answer(text))
        records += [exchange(*call, outcome=outcome) for call in calls]
    records.append(exchange([REQUEST], answer("Mine."), opted_out=True))
    assert [
        (session.get("outcome"), trained([session]), "opted_out" in session) for session in read(tmp_path, records)
    ] == [
        ("failure", ["Well.", "Wrong."], False),
        ("success", ["Right.", "Well."], False),
        (None, ["Mine."], True),
    ]
