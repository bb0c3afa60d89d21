"""Write turns again through an OpenAI-compatible server."""

from collections import Counter
from collections.abc import Iterator

from rwx_lightning.evaluation.regenerate.requests import Request
from rwx_lightning.evaluation.serving import ServedModel
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import in_order
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.settings.evaluation import EvaluateSettings

_MAX_SAMPLES = 100  # The limit of `regenerate.samples`. It keeps the samples of different seeds apart.


def write_replies(
    settings: EvaluateSettings, model_name: str, requests: list[Request], missing: Counter[str]
) -> Iterator[Reply | None]:
    """The reply to each request. One that cannot be had is None, and is counted in `missing` by reason."""
    model = ServedModel(settings, model_name)

    def ask(request: Request) -> Reply | NoAnswerError:
        case = request.case
        history = case.session.messages[: case.turn]
        sample = request.sample + _MAX_SAMPLES * settings.seed
        hint = case.hint if request.condition.with_hint else None
        try:
            return model.reply(case.session, history, request.temperature, sample, hint)
        except NoAnswerError as error:
            return error

    for reply in in_order(ask, requests, settings.server.concurrency):
        if isinstance(reply, NoAnswerError):
            missing[str(reply)] += 1
            yield None
        else:
            yield reply
