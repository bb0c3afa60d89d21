"""Write turns again with a local model."""

from collections import Counter
from collections.abc import Iterator

from rwx_lightning.evaluation.regenerate.cases import Case
from rwx_lightning.evaluation.regenerate.requests import Request
from rwx_lightning.generation import continuing
from rwx_lightning.generation.speaker import Speaker
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tokenizing.paths import Turn


def write_replies(
    settings: EvaluateSettings, model_name: str, requests: list[Request], missing: Counter[str]
) -> Iterator[Reply | None]:
    """The reply to each request. One that cannot be had is None, and is counted in `missing` by reason."""
    cases = list(dict.fromkeys(request.case for request in requests))
    local = LocalModel(model_name, settings.model, ((case.where, case.session) for case in cases))
    speaker = Speaker(local, settings.regenerate.max_new_tokens)
    turns = _recorded_turns(local, cases)

    drafts = {}
    for request in requests:
        case = request.case
        if case not in turns:
            missing["past the length limit"] += 1
            continue
        prompt = turns[case].hinted_context if request.condition.with_hint else turns[case].context
        assert prompt is not None
        seed = f"{settings.seed}/{case.session.id}/{case.turn}/{request.sample}"  # The same under both conditions.
        drafts[request] = speaker.draft(case.session, prompt, request.temperature, seed)

    continuing.write(local.backbone(), list(drafts.values()), settings.model.max_tokens)
    replies = {request: speaker.reply(request.case.session, draft) for request, draft in drafts.items()}
    return map(replies.get, requests)


def _recorded_turns(local: LocalModel, cases: list[Case]) -> dict[Case, Turn]:
    """The tokens of each case that fits the length limit."""
    turns = {}
    for case in cases:
        hint = case.hint or "-"  # A turn is rendered only under a hint. This stand-in is never shown to the model.
        rendered = local.turns(case.where, case.session, {case.turn: hint}, with_reasoning=True)
        if case.turn in rendered:
            turns[case] = rendered[case.turn]
    return turns
