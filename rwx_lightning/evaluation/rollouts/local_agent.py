"""A local model as the agent. One thread writes the turns that all the sessions in play are waiting for."""

import threading
from concurrent.futures import Future
from typing import NamedTuple

from rwx_lightning.evaluation.rollouts.playing import CannotGoOnError
from rwx_lightning.generation.continuing import Sampler
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.generation.speaker import Speaker
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import PlaySettings
from rwx_lightning.tokenizing.template import TemplateError


class _Waiting(NamedTuple):
    """A turn that a session is waiting for."""

    rank: int  # Older sessions go first. They then finish, and free their keys and values, before newer ones begin.
    draft: Draft
    done: Future[None]


class LocalAgent:
    """Renders each prompt as training does, so that a session is trained in the context that it was played in."""

    def __init__(self, model: LocalModel, settings: PlaySettings, max_tokens: int) -> None:
        self._model = model
        self._temperature = settings.temperature
        self._speaker = Speaker(model, settings.max_new_tokens)
        self._ranks: dict[str, int] = {}  # By session.
        self._waiting: list[_Waiting] = []
        self._stopped_by: BaseException | None = None
        self._changed = threading.Condition()  # It guards the three above.
        self._thread = threading.Thread(target=self._write, args=(Sampler(model.backbone(), max_tokens),))
        self._thread.start()

    def reply(self, session: Session, seed: int) -> Reply:
        try:
            prompt = self._model.session_tokenizers[True].prompt(session)
        except TemplateError as error:
            raise CannotGoOnError(f"the chat template fails on it: {error}") from None
        if prompt is None or len(prompt) >= self._model.max_length:
            raise CannotGoOnError("it reached the length limit")
        draft = self._speaker.draft(session, prompt, self._temperature, str(seed))
        done: Future[None] = Future()
        with self._changed:
            if self._stopped_by:
                raise self._stopped_by
            self._waiting.append(_Waiting(self._ranks.setdefault(session.id, len(self._ranks)), draft, done))
            self._changed.notify()
        done.result()
        return self._speaker.reply(session, draft)

    def close(self) -> None:
        self._stop(InterruptedError("the agent was closed"))
        self._thread.join()

    def _write(self, sampler: Sampler) -> None:
        try:
            while drafts := self._next_drafts():
                sampler.step(drafts)
        except Exception as error:  # Such as a full GPU. The sessions raise it in the command's own thread.
            self._stop(error)

    def _next_drafts(self) -> list[Draft]:
        """Hand back the finished drafts, and wait for others. There are none once the agent has stopped."""
        with self._changed:
            for waiting in self._waiting:
                if waiting.draft.is_finished:
                    waiting.done.set_result(None)
            self._waiting = [waiting for waiting in self._waiting if not waiting.draft.is_finished]
            self._changed.wait_for(lambda: self._waiting or self._stopped_by)
            return [waiting.draft for waiting in sorted(self._waiting, key=lambda waiting: waiting.rank)]

    def _stop(self, cause: BaseException) -> None:
        with self._changed:
            self._stopped_by = self._stopped_by or cause
            for waiting in self._waiting:
                waiting.done.set_exception(cause)
            self._waiting = []
            self._changed.notify()
