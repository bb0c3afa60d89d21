"""The failed calls and the outcomes of one set of sessions."""

from collections import Counter, defaultdict

from rwx_lightning.reports.intervals import Rate
from rwx_lightning.reports.verdicts import Difference, verdict_on
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.tool_calls.failures import Patterns, counted_results
from rwx_lightning.tool_calls.faults import OTHER, checked_calls


class Tally:
    """Adds up sessions into rates, overall and by tool."""

    def __init__(self, error_patterns: Patterns) -> None:
        self.failures = Rate()
        self.without_status = 0  # The results that are not counted, as nothing tells whether they failed.
        self.has_status = False  # Whether any result is known to have failed or to have worked.
        self._error_patterns = error_patterns
        self.success = Rate()
        self._calls_per_session = Rate()
        self._failures_by_tool: dict[str, Rate] = defaultdict(Rate)
        self._failures_by_kind: Counter[str] = Counter()

    def add(self, session: Session) -> None:
        cluster = session.group or session.id  # Trials of one task are alike, and they pair up across sets.
        results = [result for _, _, result in session.results()]
        if errors := sum(bool(result.is_error) for result in results):
            self._failures_by_kind += _kinds_of_failure(session, errors)

        counted = counted_results(session, self._error_patterns)
        self.without_status += len(results) - len(counted)
        for call, result in counted:
            if result.is_error is not None:
                self.has_status = True
            tool = call.function.name if call else (result.name or "unknown")
            self.failures.add(cluster, bool(result.is_error))
            self._failures_by_tool[tool].add(cluster, bool(result.is_error))

        calls = sum(len(message.tool_calls or []) for message in session.messages)
        self._calls_per_session.add(cluster, calls)
        if session.outcome in ("success", "failure"):
            self.success.add(cluster, session.outcome == "success")

    def results(self) -> Json:
        """This set's entry in results.json."""
        by_tool = self._failures_by_tool
        worst_first = sorted(by_tool, key=lambda tool: (-by_tool[tool].total, tool))
        return _figures(self.failures) | {
            "calls_without_status": self.without_status,
            "sessions": self._calls_per_session.count,
            "calls_per_session": self._calls_per_session.value,
            "task_success": self.success.as_share(),
            "by_kind": dict(self._failures_by_kind.most_common()),
            "by_tool": {tool: _figures(by_tool[tool]) for tool in worst_first},
        }

    def changes_from(self, baseline: "Tally") -> Json:
        return {
            "rate": self.failures.minus(baseline.failures),
            "task_success": self.success.minus(baseline.success),
            "calls_per_session": self._calls_per_session.mean_minus(baseline._calls_per_session),
        }

    def error_rate_against(self, baseline: "Tally") -> Difference | None:
        return _difference("tool error rate", self.failures, baseline.failures, lower_is_better=True)

    def success_against(self, baseline: "Tally") -> Difference | None:
        return _difference("task success", self.success, baseline.success, lower_is_better=False)


def _difference(measure: str, share: Rate, baseline: Rate, lower_is_better: bool) -> Difference | None:
    """None if either side has nothing to measure."""
    if share.value is None or baseline.value is None:
        return None
    change = share.minus(baseline)
    verdict = verdict_on(change, share.clusters_unlike(baseline), lower_is_better)
    return Difference(measure, share.value, baseline.value, change, verdict)


def _kinds_of_failure(session: Session, errors: int) -> Counter[str]:
    """The session's failed results by kind. Those that answer no call count as `OTHER`."""
    kinds = Counter(call.kind or OTHER for call in checked_calls(session) if call.failed)
    return kinds + Counter({OTHER: errors - kinds.total()})


def _figures(failures: Rate) -> Json:
    share = failures.as_share()
    return {"calls": failures.count, "failures": failures.total, "rate": share["value"], "interval": share["interval"]}
