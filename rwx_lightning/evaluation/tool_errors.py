"""`task=tool_errors`: failed calls over the calls whose results were checked, beside task success."""

from collections import Counter, defaultdict
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read_allowed
from rwx_lightning.reports.findings import Findings, estimates_chart
from rwx_lightning.reports.intervals import Rate, shown
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.failures import NO_FAILURE_SEEN, counted_results
from rwx_lightning.tool_calls.faults import OTHER, checked_calls

_SHOWN_TOOLS = 20


class _Set:
    def __init__(self, path: Path, settings: EvaluateSettings) -> None:
        self.failures, self.success, self.calls_per_session = Rate(), Rate(), Rate()
        self._by_tool, self._by_kind = defaultdict[str, Rate](Rate), Counter[str]()
        self._without_status = 0
        self.has_status = False
        for _, session in read_allowed(settings, path):
            cluster = session.group or session.id  # Trials of one task are alike, and pair up across sets.
            results = list(session.results())
            if any(result.is_error for *_, result in results):
                kinds = Counter(call.kind or OTHER for call in checked_calls(session) if call.failed)
                self._by_kind += kinds + Counter({OTHER: sum(bool(r.is_error) for *_, r in results) - kinds.total()})
            counted = counted_results(session, settings.error_pattern)
            self._without_status += len(results) - len(counted)
            self.has_status |= any(result.is_error is not None for _, result in counted)
            for call, result in counted:
                tool = call.function.name if call else result.name or "unknown"
                self.failures.add(cluster, bool(result.is_error))
                self._by_tool[tool].add(cluster, bool(result.is_error))
            self.calls_per_session.add(cluster, sum(len(message.tool_calls or []) for message in session.messages))
            if session.outcome in ("success", "failure"):
                self.success.add(cluster, session.outcome == "success")
        if not self.failures.count and self._without_status:
            raise InputError(f"error_pattern: no tool result in {path} has a status; say what an error looks like.")

    def results(self) -> Json:
        tools = sorted(self._by_tool.items(), key=lambda item: (-item[1].total, item[0]))
        return _counts(self.failures) | {
            "calls_without_status": self._without_status,
            "sessions": self.calls_per_session.count,
            "calls_per_session": self.calls_per_session.value,
            "task_success": self.success.as_share(),
            "by_kind": dict(self._by_kind.most_common()),
            "by_tool": {name: _counts(rate) for name, rate in tools},
        }


def _counts(rate: Rate) -> Json:
    share = rate.as_share()
    return {"calls": rate.count, "failures": rate.total, "rate": share["value"], "interval": share["interval"]}


def _rate(counts: Json) -> Json:
    return {"value": counts["rate"], "interval": counts["interval"]}


def run(settings: EvaluateSettings) -> Findings:
    sets = {name: _Set(path, settings) for name, path in settings.inputs.items()}
    # With no failure in any set, these logs may well report theirs in a form that we do not know.
    can_tell = settings.error_pattern or any(one.has_status for one in sets.values())
    if not can_tell and any(one.failures.count for one in sets.values()):
        raise InputError(NO_FAILURE_SEEN)
    found = {name: one.results() for name, one in sets.items()}
    (baseline, first), *others = sets.items()
    comparisons: Json = {
        name: {
            "against": baseline,
            "rate": one.failures.minus(first.failures),
            "task_success": one.success.minus(first.success),
            "calls_per_session": one.calls_per_session.minus(first.calls_per_session),
        }
        for name, one in others
    }
    tables = [[["Set", "failures", "calls", "error rate", "task success", "calls with no status"]]]
    for name, one in found.items():
        figures = f"{one['failures']:,}", f"{one['calls']:,}", shown(_rate(one), ".2%"), shown(one["task_success"])
        tables[0].append([name, *figures, f"{one['calls_without_status']:,}"])
    if comparisons:
        tables.append([[f"Change from {baseline}", "error rate", "task success", "calls a session"]])
        for name, one in comparisons.items():
            changes = (
                shown(one["rate"], "+.2%"),
                shown(one["task_success"], "+.1%"),
                shown(one["calls_per_session"], "+.2f"),
            )
            tables[-1].append([name, *changes])
    kinds = dict.fromkeys(kind for one in found.values() for kind in one["by_kind"])
    tables.append(
        [
            ["Failures by kind", *found],
            *([k, *(f"{one['by_kind'].get(k, 0):,}" for one in found.values())] for k in kinds),
        ]
    )
    charts = [
        estimates_chart("Tool error rate (%)", {name: _rate(one) for name, one in found.items()}),
        estimates_chart("Task success (%)", {name: one["task_success"] for name, one in found.items()}),
    ]
    for name, one in found.items():
        worst = dict(list(one["by_tool"].items())[:_SHOWN_TOOLS])
        rows = ([tool, f"{own['failures']:,}", f"{own['calls']:,}", shown(_rate(own))] for tool, own in worst.items())
        tables.append([[f"By tool: {name}", "failures", "calls", "error rate"], *rows])
        charts.append(
            estimates_chart(
                f"By tool: {name} (%)", {tool: _rate(own) for tool, own in worst.items() if own["failures"]}
            )
        )
    results = {"sets": found, "comparisons": comparisons} if others else found[baseline]
    return Findings(
        "Tool errors", results, tables, charts, ["Intervals are 95%, clustered by group, or else by session."]
    )
