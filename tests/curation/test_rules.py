"""Groups of failures: the report, the starter file, the user's rules, and a judge's one wording for a group."""

import json
import re
import stat
from functools import partial
from pathlib import Path

import pytest
import yaml

from benchmarks import rule_hints
from rwx_lightning.curation.rules import read_rules, rule_for
from rwx_lightning.errors import InputError
from rwx_lightning.hints.acceptance import INVENTS, Mistake
from rwx_lightning.routing.turns import Treatment, trained_turns
from rwx_lightning.sessions.hinting import is_made_by_rule
from rwx_lightning.sessions.schema import Function, Session
from rwx_lightning.tool_calls.suppliers import Suppliers
from tests.commands import refusal
from tests.samples import PUBLIC_DATA, answer, needs_public_data, session, user
from tests.servers import ScriptedJudge
from tests.tickets import TOOLS, exchange, update

STARTER = Path("curated/starter_rules.yaml")
FREE_ROOM = "Pick a free room."


def failing(name, error, *later, **fields):
    """Message 3 is a call that fails."""
    arguments = {"guest": "G77", "stays": [{"room_id": "R103"}, {"room_id": "R101"}]}
    rooms = exchange("list_rooms", {}, "R101 R102 R103")
    return session(name, user("Book G77."), *rooms, *exchange("book", arguments, error, True), *later, **fields)


TAKEN = [failing(f"taken{number}", f"Error: room R101 is taken for {number} days") for number in range(3)]
CLOSED = failing("closed", "Error: the desk is closed", answer("Sorry."))


def with_rules(text):
    Path("rules.yaml").write_text(text, encoding="utf-8")
    return "rules=rules.yaml"


def turn_of(logged):
    turn = logged["messages"][3]
    return turn.get("is_bad_turn", False), turn.get("hint"), turn.get("faulty_span")


def test_the_starter_file_ranks_the_groups_and_works_once_it_is_filled_in(curate, capsys):
    kept, _ = curate([CLOSED, *TAKEN])
    assert "Failed calls with no hint: 4" in capsys.readouterr().out
    assert [rule["error"] for rule in yaml.safe_load(STARTER.read_text())] == [
        "room * is taken for * days",
        "the desk is closed",
    ]
    assert stat.S_IMODE(STARTER.stat().st_mode) == 0o600
    assert curate([CLOSED, *TAKEN], f"rules={STARTER}")[0] == kept
    assert "no rule is filled in" in capsys.readouterr().out

    first_filled = STARTER.read_text().replace('hint: ""', f'hint: "{FREE_ROOM}"', 1)
    edited = first_filled.replace("false}  # 1 failed", "true}  # 1 failed")
    STARTER.write_text(edited)
    kept, _ = curate([CLOSED, *TAKEN], f"rules={STARTER}")
    assert STARTER.read_text() == edited
    assert turn_of(kept["taken0"]) == (True, FREE_ROOM, "R101")
    assert is_made_by_rule(Session.model_validate(kept["taken0"]).messages[3])
    assert trained_turns(Session.model_validate(kept["closed"]))[3] == Treatment.IMITATE


def test_errors_stay_text_and_only_kept_sessions_are_shown(curate):
    markup = "Error: <b>no</b> \"}, {hint: x} # & !!python \x7f \\ it's"
    opted_out = failing("out", "Error: a secret plan", opted_out=True)
    personal = failing("personal", "Error: the allergy of ines.varga@fastmail.fm")
    curate([failing("markup", markup), opted_out, personal])
    (rule,) = yaml.safe_load(STARTER.read_text())
    assert (rule["hint"], '"}, {hint: x} # & !!python \x7f' in rule["error"]) == ("", True)
    report = Path("curated/report.html").read_text()
    assert "<summary><b>book</b>: &lt;b&gt;no" in report
    assert "<b>no" not in report
    assert not re.search("secret|allergy", report + STARTER.read_text())

    curate([personal], "privacy=pseudonymize")
    assert "allergy" in STARTER.read_text()
    assert "varga" not in Path("curated/report.html").read_text() + STARTER.read_text()
    curate([session("fine", user("Hi"), answer("Hello."))])
    assert not STARTER.exists()


def test_spans(curate, capsys):
    spans = {"a": "(tool)", "b": "guest", "c": "room_id", "d": "stays[0].room_id", "e": "rom", "f": ""}
    lines = [f'- {{error: "kind {name}", hint: Look., span: "{span}"}}' for name, span in spans.items()]
    lines += ["- {error: kind g, span: guest}", "- {error: timed out, span: guest}", "- {tool: bok, hint: Look.}"]
    sessions = [failing(name, f"Error: kind {name}") for name in "abcdefg"]
    sessions += [failing("named", "Error: kind c, in R101"), failing("outage", "Error: timed out")]
    kept, _ = curate(sessions, with_rules("\n".join(lines)))
    assert {name: turn_of(logged) for name, logged in kept.items()} == {
        "a": (True, "Look.", "book"),
        "b": (True, "Look.", "G77"),
        "c": (True, "Look.", '[{"room_id": "R103"}, {"room_id": "R101"}]'),
        "named": (True, "Look.", "R101"),
        "d": (True, "Look.", "R103"),
        "e": (True, None, None),
        "f": (True, "Look.", "book"),
        "g": (True, None, "G77"),
        "outage": (False, None, None),
    }
    said = capsys.readouterr().out
    assert "rules.yaml:5: some calls have no argument 'rom'" in said
    assert "rules.yaml:9: this rule applied to no failure" in said


def test_a_pardon_does_not_cover_a_call_that_breaks_its_schema(curate):
    broken = session("broken", user("Close TI7."), *update("critical", "Error: refused"), tools=TOOLS)
    kept, _ = curate([broken], with_rules("- {error: refused, pardon: yes}"))
    assert kept["broken"]["messages"][1]["faulty_span"] == "critical"


def test_the_sessions_own_fix_is_a_hint_that_the_check_will_try(curate):
    fixed = {"guest": "G77", "stays": [{"room_id": "R103"}, {"room_id": "R102"}]}
    kept, _ = curate([failing("s", "Error: taken", *exchange("book", fixed, "booked"))])
    assert turn_of(kept["s"]) == (True, 'In the book call, set stays[1].room_id to "R102".', "R101")
    logged = Session.model_validate(kept["s"])
    assert is_made_by_rule(logged.messages[3])
    mistake = Mistake(logged, 3, Suppliers())
    written = json.dumps(fixed)
    assert mistake.objection([Function(name="book", arguments=written)]) is None
    assert mistake.objection([Function(name="book", arguments=written.replace("R102", "R9"))]) == INVENTS


def group_judge(hint=FREE_ROOM, argument="room_id", **script):
    return ScriptedJudge(
        group_hint=lambda request, answer: answer | {"hint": hint, "argument": argument},
        evidence=lambda request, answer: answer | {"knowable": True},
        **script,
    )


def test_a_judge_words_a_common_group_once_and_sees_no_session_for_it(curate):
    kept, _ = curate([*TAKEN, CLOSED], judge=(judge := group_judge()))
    (prompt,) = judge.prompts("group_hint")
    assert "room * is taken" in prompt
    assert "G77" not in prompt
    assert {turn_of(kept[logged["id"]]) for logged in TAKEN} == {(True, FREE_ROOM, "R101")}
    assert len(judge.prompts("hint")) == 1
    assert turn_of(kept["closed"])[1] == "Use a table."


@pytest.mark.parametrize("change", [{"hint": ""}, {"hint": None}, {"argument": "rom"}, {"hint": "They will complain."}])
def test_a_group_wording_that_does_not_serve_gives_way_to_the_failures_own(curate, change):
    kept, _ = curate(TAKEN, judge=group_judge(**change))
    assert {turn_of(logged)[1] for logged in kept.values()} == {"Use a table."}


def test_a_judge_is_not_asked_what_the_rules_settle_and_may_acquit_despite_a_span(curate):
    judge = group_judge(tool_error=lambda request, answer: answer | {"verdict": "unavoidable"})
    rules = with_rules(f"- {{error: taken, hint: {FREE_ROOM}}}\n- {{error: closed, span: guest}}")
    kept, _ = curate([*TAKEN, CLOSED], rules, judge=judge)
    assert len(judge.prompts("tool_error")) == 1
    assert turn_of(kept["closed"]) == (False, None, None)


def test_the_rule_that_spells_out_the_most_applies(tmp_path):
    path = tmp_path / "rules.yaml"
    text = '- {error: 404, hint: no}\n- tool: "get_*"\n  error: NOT  * Here\n  hint: [One., Two.]\n  span:\n'
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    rules = read_rules(path)
    assert rule_for(rules, "get_room", "404: not found here").hint == ["One.", "Two."]
    assert rule_for(rules, "book", "404: not found here").hint == ["no"]
    assert rule_for(rules, "get_room", "here it is not") is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- {hint: A.}\n- {hnt: B.}", ":2: 'hnt' is none of"),
        ("- {hint: Look, then act.}", ":1: 'then act.' is none of"),
        ("- {error: * is taken}", ":1: not YAML"),
        ('- {hint: "Look.}\n\n\n', ":1: not YAML"),
        ("- hint: “Look.”", ":1: these quotes are curly"),
        ("book: Look.", ":1: the rules must be a list"),
        ("- Look.", ":1: this is not a rule"),
        ("- hint: A.\n  hint: B.", ":2: hint is given twice"),
        ("- {hint: {a: b}}", ":1: expected text"),
        ("- {error: a, pardon: maybe}", ":1: pardon:"),
        ("- {error: a, pardon: true, hint: A.}", ":1: a pardon says"),
        ("- {pardon: true}", ":1: this would pardon every failure"),
        ("- {error: a, hint: A.}\n- {error: A, hint: B.}", ":2: line 1 has the same"),
        ("- {hint: \0}", " is not YAML text"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(tmp_path, text, said):
    path = tmp_path / "rules.yaml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=re.escape(f"rules.yaml{said}")):
        read_rules(path)


def test_a_missing_file_is_refused(curate, capsys):
    assert "rules: cannot read absent.yaml" in refusal(partial(curate, TAKEN), capsys, "rules=absent.yaml")


@needs_public_data
def test_most_real_failures_get_a_hint(curate, tmp_path):
    log = tmp_path / "log.jsonl"
    rule_hints.write_unlabelled(sorted(PUBLIC_DATA.glob("workloads/*.jsonl")), log)
    curated = tmp_path / "curated/sessions.jsonl"
    curate(log, "privacy=none")
    alone = rule_hints.counts(curated)
    assert (alone["failures"], alone["flagged"]) == (107, 107)
    assert alone["hinted"] >= 15
    curate(log, "privacy=none", f"rules={rule_hints.RULES}")
    assert len(rule_hints.RULES.read_text().splitlines()) == 10
    assert rule_hints.counts(curated)["hinted"] >= 80
