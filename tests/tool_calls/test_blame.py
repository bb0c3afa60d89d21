"""A rule's hint points at the wrong choice, and the loss falls on the tokens where it was made."""

import json

import pytest

from tests.commands import lines
from tests.harness import prepared, turns_of
from tests.samples import FIXTURES, answer, hinted, session, tiny_tokenizer, user
from tests.tickets import FIND, TOOLS, exchange, ticket, update

REQUEST = user('Make "north plan" urgent.')
GOOD = [session(f"good{number}", REQUEST, *FIND, *update("high"), answer("Done."), tools=TOOLS) for number in range(2)]


@pytest.mark.parametrize(
    ("focus", "span", "corrected"),
    [("span", "year", " year"), ("span", None, None), ("span", "absent", None), ("turn", "year", None)],
)
def test_the_mask_is_what_is_corrected(tmp_path, focus, span, corrected):
    tokenizer, mistake = tiny_tokenizer(), answer("Use the year then.", faulty_span=span, **hinted())
    sessions = [session("s", user("Go"), mistake, user("No"), answer("Month."))]
    (batch,) = prepared(tmp_path, sessions, tokenizer, focus=focus).train_dataloader()
    assert tokenizer.decode(batch.targets[batch.kl_mask]) == (corrected or "Use the year then.<|im_end|>")
    assert tokenizer.decode(batch.targets[batch.ce_mask]) == "Month.<|im_end|>"


def corrected_turn(curate, tmp_path, *messages, others=GOOD):
    """The turn that `curate` flags, and its text before the corrected tokens."""
    kept, _ = curate([*others, session("bad", REQUEST, *messages, outcome="failure", tools=TOOLS)])
    tokenizer = tiny_tokenizer()
    (turn,) = turns_of(prepared(tmp_path, [kept["bad"]], tokenizer))
    return kept["bad"]["messages"][turn.index], tokenizer.decode(turn.context).rpartition("<tool_call>\n")[2]


@pytest.mark.parametrize(
    "call",
    [
        update("high", "Error: bad id", "north plan"),
        update("high", "Error: no such ticket", "TI12345"),
        update("critical", "Error: bad priority", "TI1"),
        exchange("update_ticket", {"priority": "high"}, "Error: id is required", True),
        exchange("update_ticket", json.dumps({"id": "north plan"}), "Error: not an object", True),
    ],
)
def test_an_id_that_no_result_held_blames_the_skipped_look_up(curate, tmp_path, call):
    turn, before = corrected_turn(curate, tmp_path, *call)
    assert (turn["faulty_span"], before) == ("update_ticket", '{"name":')
    assert all("find_ticket" in hint for hint in turn["hint_candidates"])


def test_an_id_that_was_looked_up_and_miscopied_blames_the_value(curate, tmp_path):
    turn, before = corrected_turn(curate, tmp_path, *FIND, *update("high", "Error: no such ticket", "TI8"))
    assert (turn["faulty_span"], turn["curation"][0]["kind"]) == ("TI8", "unknown id")
    assert before.endswith('{"id":')


def test_an_id_that_the_user_gave_is_not_blamed(curate):
    given = session("given", user("Close TI9."), *update("low", "Error: it is locked", "TI9"), tools=TOOLS)
    kept, _ = curate([*GOOD, given])
    assert "hint" not in kept["given"]["messages"][1]
    given["messages"][1:] = update("critical", "Error: invalid priority", "TI9")
    assert curate([*GOOD, given])[0]["given"]["messages"][1]["faulty_span"] == "critical"


def test_no_hint_quotes_a_pattern(curate, tmp_path):
    turn, _ = corrected_turn(curate, tmp_path, *update("high", "Error: bad id", "north plan"), others=[])
    assert turn["faulty_span"] == "north plan"
    assert "[0-9]" not in json.dumps(turn)


@pytest.mark.parametrize(
    ("tool", "arguments", "ending"),
    [
        ("update_ticket", {"priority": "TI7", "id": "TI7"}, '{"priority":'),
        ("update_ticket", {"priority": "", "id": 7}, '{"priority":'),
        ("find_ticket", json.dumps({"name": "north plan"}), '"arguments":'),
        ("find_ticket", {"name": "north plan", "plan": "plan"}, '"north plan",'),
    ],
)
def test_the_span_is_the_first_wrong_choice_where_its_text_recurs(curate, tmp_path, tool, arguments, ending):
    _, before = corrected_turn(curate, tmp_path, *FIND, *exchange(tool, arguments, "Error: bad call", True))
    assert before.endswith(ending)


def test_every_hint_made_by_rule_has_a_span(curate):
    again = session("again", REQUEST, *FIND, *update("low", "Error: locked") * 2, tools=TOOLS)
    kept, _ = curate([*lines(FIXTURES.with_name("raw.jsonl")), ticket("enum"), again])
    turns = [turn for curated in kept.values() for turn in curated["messages"] if turn.get("hint")]
    assert {turn["curation"][0]["kind"] for turn in turns} == {"enum", "repeated call"}
    assert all(turn["faulty_span"] for turn in turns)
