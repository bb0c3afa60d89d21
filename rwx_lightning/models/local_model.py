"""A model under evaluation, with the trainer's own rendering of turns and hints."""

from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoTokenizer

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.models import loading
from rwx_lightning.models.readiness import keep_attention_cap
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluatedModelSettings
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.paths import Turn
from rwx_lightning.tokenizing.segments import SessionTokenizer, TokenSettings
from rwx_lightning.tokenizing.template import TemplateError, stop_clock
from rwx_lightning.tokenizing.template_choice import choose_template, features, read_template


class LocalModel:
    """`name` is a hub id, a model's or an adapter's folder, or a run's."""

    def __init__(self, name: str, settings: EvaluatedModelSettings, sessions: Iterable[tuple[str, Session]]) -> None:
        loading.quiet_transformers()
        name, self._dtype = loading.model_of(name), settings.dtype
        self._adapter = name if Path(name, "adapter_config.json").exists() else None
        self._base = PeftConfig.from_pretrained(name).base_model_name_or_path if self._adapter else name
        config, self.tokenizer = loading.load_config_and_tokenizer(self._base)
        if self._adapter and Path(name, "tokenizer_config.json").exists():
            self.tokenizer = AutoTokenizer.from_pretrained(name)
        needed: dict[str, str] = {}
        for where, session in sessions:
            needed = dict.fromkeys(features(session), where) | needed
        given = read_template(settings.chat_template)
        template = stop_clock(choose_template(self.tokenizer, given, settings.template_kwargs, needed)[0], date.today())
        limit = settings.max_length or context_length(config) or self.tokenizer.model_max_length
        options = partial(TokenSettings, limit, "drop", settings.template_kwargs, settings.hint_format, False)
        # By whether a turn's reasoning is among its targets.
        self.session_tokenizers = {
            flag: SessionTokenizer(self.tokenizer, template, options(flag)) for flag in (False, True)
        }

    def turns(self, where: str, session: Session, hints: dict[int, str], with_reasoning: bool) -> dict[int, Turn]:
        """The given turns, each with its own hint alone, as far as they fit the length limit."""
        try:
            return self.session_tokenizers[with_reasoning].hinted_turns(session, hints)
        except TemplateError as error:
            raise InputError(f"{where}: the chat template fails on this session: {error}.") from None

    def load(self) -> Any:
        on_cuda = torch.cuda.is_available()
        dtype = getattr(torch, self._dtype or ("bfloat16" if on_cuda else "float32"))
        model = loading.load(self._base, dtype, device_map="cuda" if on_cuda else None)
        keep_attention_cap(model)
        if self._adapter:  # Not merged, which in bfloat16 would round the update away.
            with blaming(f"model.name: cannot load the adapter {self._adapter}", "name a run's folder"):
                model = PeftModel.from_pretrained(model, self._adapter)
        return model.eval().requires_grad_(False)
