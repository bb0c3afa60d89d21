"""`task=tool_errors`, and which results count as checked calls."""

from functools import partial

import pytest

from tests.commands import refusal
from tests.evaluation.logs import exchange, unmarked
from tests.samples import PUBLIC_DATA, SEARCH, answer, needs_public_data, session, user, write


def test_tool_errors_of_two_sets(evaluate, tmp_path, capsys):
    def rollouts(*messages, outcome):
        return [
            session(f"s{n}", user("Go"), *messages, answer("Done."), outcome=outcome, tools=[SEARCH]) for n in range(9)
        ]

    before = rollouts(
        *exchange(True, '{"query": 1}'), *exchange(True, text="timed out"), *exchange(None), outcome="failure"
    )
    single = evaluate("tool_errors", before)
    assert (single["calls"], single["failures"], single["rate"], single["calls_without_status"]) == (27, 18, 2 / 3, 0)
    assert single["by_kind"] == {"type": 9, "infrastructure": 9}
    (tmp_path / "input.jsonl").rename("before.jsonl")
    evaluate("tool_errors", rollouts(*exchange(False), outcome="success"))
    change = evaluate("tool_errors", "[before.jsonl,input.jsonl]")["comparisons"]["input.jsonl"]
    changes = [change[key]["value"] for key in ("rate", "task_success", "calls_per_session")]
    assert changes == pytest.approx([-2 / 3, 1, -2])
    assert change["verdict"] == "better"
    printed = capsys.readouterr().out
    assert printed.startswith("18 of 27 calls failed: 66.7% (95% interval ")
    assert "is better than before.jsonl: its tool error rate is 0.0% against 66.7%, a change of -66.7 points" in printed
    assert "-66.7%" not in printed
    assert "error_pattern" in refusal(
        partial(evaluate, "tool_errors", rollouts(*exchange(None), outcome="success")), capsys
    )


@pytest.mark.parametrize(
    ("overrides", "failures"), [([], 1), (["error_pattern='^Nope'"], 2), (["+error_pattern.search=absent"], 0)]
)
def test_rates_where_only_failures_are_marked(evaluate, overrides, failures):
    texts = [("Error: no", "fine"), ("Nope", "Nope", "fine"), ("fine",) * 3]
    logs = [{"messages": unmarked(*said)} for said in texts]
    figures = evaluate("tool_errors", logs, *overrides)
    assert (figures["failures"], figures["calls"]) == (failures, 8)
    logs += [{"messages": unmarked("Error: Nope", "Nope", "absent", "fine")}] * 2
    users = [log | {"user_id": str(n), "arm": "control" if n < 3 else "treatment"} for n, log in enumerate(logs)]
    rates = evaluate("ab", users, *overrides, output="ab")["tool_failure_rate"]["unadjusted"]
    assert rates == {"control": failures / 8, "treatment": 0.25}


def test_a_result_with_no_status_is_not_counted_beside_recorded_successes(evaluate):
    figures = evaluate("tool_errors", [{"messages": [user("Go"), *exchange(True), *exchange(False), *exchange(None)]}])
    assert (figures["failures"], figures["calls"], figures["calls_without_status"]) == (1, 2, 1)


def test_a_set_with_no_failure_has_a_rate_of_zero_beside_one_with_some(evaluate, tmp_path):
    write(tmp_path, [{"messages": unmarked("Error: no", "fine")}], "before.jsonl")
    write(tmp_path, [{"messages": unmarked("fine", "fine")}], "after.jsonl")
    sets = evaluate("tool_errors", "[before.jsonl,after.jsonl]")["sets"]
    assert [figures["rate"] for figures in sets.values()] == [0.5, 0]


@needs_public_data
@pytest.mark.parametrize("log", ["logs/tau_bench", "workloads/airline.jsonl"])  # The second marks only its failures.
def test_tau_benchs_errors(evaluate, log):
    figures = evaluate("tool_errors", PUBLIC_DATA / log)
    assert (figures["failures"], figures["calls"], figures["task_success"]["value"]) == (73, 1164, 0.42)
