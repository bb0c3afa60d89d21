"""A local model that writes whole turns."""

import random
from functools import cache

from rwx_lightning.errors import InputError
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.generation.replies import ReplyReader
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tool_calls.toolbox import toolbox


class Speaker:
    """Begins a draft for a turn of a session, and reads it once the sampler has finished it."""

    def __init__(self, model: LocalModel, max_new_tokens: int) -> None:
        self._model = model
        self._max_new_tokens = max_new_tokens
        self._reader_for = cache(lambda renderer: ReplyReader(renderer, model.tokenizer, model.stop_tokens))

    def draft(self, session: Session, prompt: Tokens, temperature: float, seed: str) -> Draft:
        reader = self._reader(session)
        if session.tools and not reader.reads_calls:
            raise InputError(
                "model.name: the calls of its chat template cannot be read; serve it, and set server.base_url."
            )
        limit = max(1, min(self._max_new_tokens, self._model.max_length - len(prompt)))
        return Draft(prompt, reader.stops, limit, temperature, random.Random(seed))

    def reply(self, session: Session, draft: Draft) -> Reply:
        return self._reader(session).read(draft, toolbox(session))

    def _reader(self, session: Session) -> ReplyReader:
        return self._reader_for(self._model.session_tokenizers[True].renderer(session))
