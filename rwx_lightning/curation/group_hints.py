"""Ask a judge once for the wording that serves all the failures of one tool with one message."""

from collections import Counter

from rwx_lightning.curation import questions
from rwx_lightning.curation.failures import Failure
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Judges
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.tool_calls.faults import Precedents


class GroupHints:
    """The judge sees the tools and the masked message, but no session.

    All of a group's failures thus make the same request, which the judges' cache sends once. The answer does not
    depend on which session came first.
    """

    def __init__(self, precedents: Precedents) -> None:
        self._precedents = precedents
        self._unanswered: set[tuple[str, str]] = set()  # The cache does not keep a failure to answer.

    def hint_for(
        self, failure: Failure, judges: Judges, cleared: Cleared, notes: Counter[str]
    ) -> questions.GroupHint | None:
        """None if the group is rare, or has no wording. The failure then needs a hint of its own."""
        tool = failure.checked.call.name
        group = tool, failure.message
        if group in self._unanswered or not self._precedents.is_common(*group):
            return None
        described = {"tool": tool, "message": failure.message}
        try:
            (answer,) = judges.ask(questions.GroupHint, cleared, notes, length=0, failure=described)
        except NoAnswerError:
            self._unanswered.add(group)
            return None
        if not answer.hint.strip():
            return None
        return answer
