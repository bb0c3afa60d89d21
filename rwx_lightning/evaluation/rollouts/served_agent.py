"""A model behind a server as the agent."""

from rwx_lightning.evaluation.rollouts.playing import CannotGoOnError
from rwx_lightning.evaluation.serving import ServedModel
from rwx_lightning.judging.endpoint import TOO_LONG, NoAnswerError
from rwx_lightning.privacy.gate import Gate, Refused
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings


class ServedAgent:
    """Sends a session only while it passes the privacy stage, since any tool's result may bring in personal data."""

    def __init__(self, settings: EvaluateSettings, name: str) -> None:
        self._model = ServedModel(settings, name)
        self._temperature = settings.rollouts.temperature
        self._gate = None if settings.privacy == "none" else Gate("drop", not_personal=settings.not_personal)
        self._is_closed = False

    def reply(self, session: Session, seed: int) -> Reply:
        if self._is_closed:
            raise InterruptedError("the agent was closed")
        if self._gate and isinstance(checked := self._gate.check(session), Refused):
            raise NoAnswerError(f"the session holds {checked.reason}; see not_personal and privacy=none")
        try:
            return self._model.reply(session, session.messages, self._temperature, seed)
        except NoAnswerError as error:
            if str(error) == TOO_LONG:
                raise CannotGoOnError("it reached the length limit") from None
            raise

    def close(self) -> None:
        self._is_closed = True
