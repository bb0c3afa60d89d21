"""`task=ab`: its statistics, and the tables and sessions that it reads."""

import math
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import tea_tasting
from pyarrow import csv, parquet
from scipy import stats

from rwx_lightning.evaluation.ab.statistics import Ratio, compare
from tests.commands import refusal
from tests.evaluation.logs import exchange
from tests.samples import (
    user,
)
from tests.servers import ScriptedJudge, serving


def simulated(users, control=0.03, treatment=0.03, seed=0):
    """Users differ, and keep, both how much they call and how often that fails."""
    draw = np.random.default_rng(seed)
    treated, activity, proneness = draw.random(users) < 0.5, draw.lognormal(2.5, 1, users), draw.gamma(2, 0.5, users)
    table = {"user": np.arange(users), "arm": np.where(treated, "treatment", "control")}
    for period, rate in (("pre_", control), ("", np.where(treated, treatment, control))):
        table[f"{period}tool_calls"] = calls = draw.poisson(activity)
        table[f"{period}tool_failures"] = draw.binomial(calls, np.minimum(1, rate * proneness))
    return table


def compared(table, users=None):
    def ratio(period):
        failures = table[f"{period}tool_failures"][:users]
        calls = table[f"{period}tool_calls"][:users]
        return Ratio(failures.astype(float), calls.astype(float))

    return compare(ratio(""), ratio("pre_"), table["arm"][:users] == "treatment", 20_000)


def test_cuped_agrees_with_tea_tasting():
    table = simulated(5000, 0.03, 0.025)
    metric = tea_tasting.RatioOfMeans("tool_failures", "tool_calls", "pre_tool_failures", "pre_tool_calls", use_t=False)
    expected, computed = metric.analyze(pa.table(table), "control", "treatment", "arm"), compared(table)
    upper = (1 + computed["relative_change"]) * math.exp(stats.norm.ppf(0.975) * computed["log_standard_error"]) - 1
    assert [computed["control"], computed["treatment"], computed["relative_change"], upper] == pytest.approx(
        [expected.control, expected.treatment, expected.rel_effect_size, expected.rel_effect_size_ci_upper], rel=1e-9
    )


def test_fifty_looks_at_an_a_a_test_raise_few_alarms():
    sequential = fixed = 0
    for seed in range(200):
        table = simulated(10_000, seed=seed)
        looks = [compared(table, users) for users in range(200, 10_001, 200)]
        sequential += any(look["significant"] for look in looks)
        fixed += any(abs(math.log1p(look["relative_change"])) > 1.96 * look["log_standard_error"] for look in looks)
    assert sequential <= 0.05 * 200 < fixed


@pytest.mark.parametrize(
    ("control", "treatment", "change"), [(0.0224, 0.0177, -0.21), (0.0356, 0.0238, -0.33), (0.0258, 0.0254, None)]
)
def test_the_published_changes(evaluate, tmp_path, control, treatment, change):
    table = simulated(200_000, control, treatment)
    if change is None:  # That one is of dissatisfaction: a judged probability for each user.
        mean = np.where(table["arm"] == "control", control, treatment)
        table["dissatisfaction"] = np.random.default_rng(1).beta(2 * mean, 2 * (1 - mean))
    parquet.write_table(pa.table(table), tmp_path / "users.parquet")
    results = evaluate("ab", "users.parquet")
    metric = results["tool_failure_rate" if change else "dissatisfaction_rate"]
    assert (metric["control"], metric["treatment"]) == pytest.approx((control, treatment), rel=0.03)
    assert metric["significant"] == (metric["interval"][1] < 0) == bool(change)
    assert metric["interval"][0] < treatment / control - 1 < metric["interval"][1]
    assert not change or metric["relative_change"] == pytest.approx(change, abs=0.02)
    assert not results["sample_ratio"]["mismatch"]


def test_a_lopsided_split_is_a_mismatch(evaluate, tmp_path, page):
    table = simulated(5000, treatment=0.01)
    table["arm"][:500] = "control"
    csv.write_csv(pa.table(table), tmp_path / "users.csv")
    results = evaluate("ab", "users.csv")
    assert results["sample_ratio"]["mismatch"]
    assert (results["tool_failure_rate"]["verdict"], results["tool_failure_rate"]["significant"]) == ("invalid", False)
    page.goto((tmp_path / "evaluated/report.html").as_uri())
    assert "sample-ratio mismatch" in page.text_content(".warning .verdict")
    assert not evaluate("ab", "users.csv", "ab.treatment_share=0.45")["sample_ratio"]["mismatch"]


def named_experiment(evaluate, table):
    table["arm"] = np.where(table["arm"] == "control", "stock", "tuned")
    csv.write_csv(pa.table(table), "users.csv")
    return evaluate("ab", "users.csv", "ab.control=stock", "ab.treatment=tuned")


@pytest.mark.parametrize(("control", "treatment", "verdict"), [(0.3, 0, "better"), (0, 0.3, "worse")])
def test_an_arm_with_no_failure_gets_a_verdict_under_its_own_name(evaluate, capsys, control, treatment, verdict):
    results = named_experiment(evaluate, simulated(4000, control, treatment))
    metric = results["tool_failure_rate"]
    assert (metric["verdict"], metric["significant"], min(metric["control"], metric["treatment"])) == (verdict, True, 0)
    assert metric["difference"]["interval"] == pytest.approx([treatment - control] * 2, abs=0.04)
    printed = capsys.readouterr().out
    assert printed.startswith(f"tuned is {verdict} than stock: its tool failure rate is ")
    assert "treatment" not in printed


@pytest.mark.parametrize("users", [8, 40])
def test_a_small_experiment_says_that_it_is_too_early(evaluate, users):
    results = named_experiment(evaluate, simulated(users, 0.2, 0.1))
    assert results["tool_failure_rate"]["interval"] is None
    assert results["answer"].startswith("tuned is not shown to be better or worse than stock")
    assert f"only {users} of the 20,000 users" in results["next_step"]


@pytest.mark.parametrize("users", [20, 400])
@pytest.mark.parametrize("treatment", [0, 0.003, 0.03])
def test_both_intervals_cover_a_change_in_rare_failures_and_agree(users, treatment):
    covered = 0
    for seed in range(200):
        table = simulated(users, 0.03, treatment, seed)
        ratio = Ratio(table["tool_failures"].astype(float), table["tool_calls"].astype(float))
        metric = compare(ratio, None, table["arm"] == "treatment", planned_users=users)
        low, high = metric["difference"]["interval"]
        relative_low, relative_high = metric["interval"] or (-math.inf, math.inf)
        covered += low <= treatment - 0.03 <= high and relative_low <= treatment / 0.03 - 1 <= relative_high
        assert (high < 0) == (relative_high < 0)
    assert covered >= 0.95 * 200


CLEAN = "user,arm,tool_calls,tool_failures,dissatisfaction\na,control,1200,30,0.5\nb,control,10,1,\n"
CLEAN += "c,treatment,900,9,0.25\nd,treatment,0,0,0.1\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n\r\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "Our experiment,,,,\n\n" + CLEAN.replace("tool_calls", " Tool Calls").replace("control", "Control "),
        CLEAN.replace("1200", '"1,200.00"').replace("0.25", "25%").replace("1,\n", "1,N/A\n"),
        CLEAN.replace(",", "\t").replace("1200", "1 200"),
    ],
)
def test_a_spreadsheets_table_reads_as_the_clean_one(evaluate, tmp_path, saved):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(saved.encode())
    assert evaluate("ab", "saved.csv") == evaluate("ab", "clean.csv")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("1200", "1.000", ":2: tool_calls could be read"),
        ("1200", "1.2", ":2: tool_calls must be a whole number"),
        ("10,1", "many,1", ":3: tool_calls is not a number"),
        ("10,1", "10,11", ":3: tool_failures is more than tool_calls"),
        ("10,1", "10,", ":3: tool_failures is blank"),
        ("0.25", "25", ":4: dissatisfaction is more than 1"),
        ("d,treatment", "a,treatment", ":5: this user has an earlier row"),
        ("d,treatment", "Total,", ":5: arm is neither"),
        ("tool_failures", "errors", "one column called tool_failures"),
        ("arm", "group", "no row of headings"),
    ],
)
def test_an_unclear_table_is_refused(evaluate, tmp_path, capsys, old, new, named):
    (tmp_path / "users.csv").write_text(CLEAN.replace(old, new))
    assert named in refusal(partial(evaluate, "ab", "users.csv"), capsys)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_table_that_is_not_utf_8_is_refused(evaluate, tmp_path, capsys, encoding):
    (tmp_path / "users.csv").write_text(CLEAN.replace("d,treatment", "zoë,treatment"), encoding=encoding)
    assert "save it as CSV in UTF-8" in refusal(partial(evaluate, "ab", "users.csv"), capsys)


def test_the_table_is_built_from_sessions(evaluate, tmp_path):
    def of(user_id, *failures, **fields):
        messages = [user("Go"), *(message for failed in failures for message in exchange(failed)), user("Hm")]
        return {"user_id": user_id, "messages": messages, **fields}

    sessions = [of(name, True, False, None, arm="control" if name in "ab" else "treatment") for name in "abcdd"]
    sessions += [of("a", True, period="pre", dissatisfaction=1), of("b", False, arm="control", opted_out=True)]
    with serving(judge := ScriptedJudge(dissatisfaction=lambda _, answer: answer | {"probability": 0.25})) as address:
        results = evaluate("ab", sessions, f"judge.base_url={address}", "judge.model=m")
    table = parquet.read_table(tmp_path / "evaluated/users.parquet").to_pydict()
    assert (table["tool_calls"], table["pre_tool_failures"]) == ([2, 3, 2, 4], [1, 0, 0, 0])
    assert (table["dissatisfaction"], table["judged_sessions"]) == ([0.25, 0.25, 0.25, 0.5], [1, 1, 1, 2])
    assert table["user"] == ["a", "unnamed 1", "c", "d"]
    assert len(judge.requests) == 1  # The others say the same.
    assert results["tool_failure_rate"]["unadjusted"] == {"control": 0.4, "treatment": 0.5}
