"""A model under evaluation, with the trainer's own rendering of turns and hints."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoTokenizer, GenerationConfig

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.models import loading
from rwx_lightning.models.adapters import ignoring_tied_layers
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.probe import verify
from rwx_lightning.models.readiness import keep_attention_cap
from rwx_lightning.sessions.schema import Session
from rwx_lightning.sessions.values import as_list
from rwx_lightning.settings.evaluation import EvaluatedModelSettings
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.paths import Turn
from rwx_lightning.tokenizing.segments import TokenSettings
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.template_choice import TemplateSetup, read_template


def _stop_tokens(name: str, tokenizer: Any) -> set[int]:
    """Those that the checkpoint names. Llama ends a call with one that its template never writes."""
    named = [tokenizer.eos_token_id]
    with suppress(OSError):  # It need not have generation settings.
        named += as_list(GenerationConfig.from_pretrained(name).eos_token_id)
    return {token for token in named if token is not None}


class LocalModel:
    """A model on this machine, with its tokenizers. Its weights are not read until `backbone`."""

    def __init__(self, name: str, settings: EvaluatedModelSettings, sessions: Iterable[tuple[str, Session]]) -> None:
        """`name` is a hub id, or the folder of a model, an adapter or a run. The template must show `sessions`."""
        loading.quiet_transformers()
        name = loading.model_of(name)
        self._dtype = settings.dtype
        self._base = name
        self._adapter: str | None = None
        if Path(name, "adapter_config.json").exists():
            self._base = PeftConfig.from_pretrained(name).base_model_name_or_path
            self._adapter = name
        config, self.tokenizer = loading.load_config_and_tokenizer(self._base)
        if self._adapter and Path(name, "tokenizer_config.json").exists():
            self.tokenizer = AutoTokenizer.from_pretrained(name)

        self.stop_tokens = _stop_tokens(self._base, self.tokenizer)

        setup = TemplateSetup(self.tokenizer, read_template(settings.chat_template), date.today())
        template = setup.choose(sessions, settings.template_kwargs)
        self.max_length = settings.max_length or context_length(config) or int(self.tokenizer.model_max_length)
        token_settings = TokenSettings(
            max_length=self.max_length,
            long="drop",
            template_kwargs=settings.template_kwargs,
            hint_format=settings.hint_format,
            earlier_hints=False,
            correct_reasoning=False,
        )
        # By whether a turn's reasoning is among its targets.
        self.session_tokenizers = {
            False: setup.session_tokenizer(template.source, token_settings),
            True: setup.session_tokenizer(template.source, token_settings.changed(correct_reasoning=True)),
        }

    def turns(self, where: str, session: Session, hints: dict[int, str], with_reasoning: bool) -> dict[int, Turn]:
        """The given turns, each with its own hint alone, as far as they fit the length limit."""
        try:
            return self.session_tokenizers[with_reasoning].hinted_turns(session, hints)
        except TemplateError as error:
            raise InputError(f"{where}: the chat template fails on this session: {error}.") from None

    def backbone(self) -> Backbone:
        """Load the weights, and check that our route through the model gives its own logits."""
        backbone = Backbone(self._load())
        verify(backbone)
        if not backbone.takes_trees:
            backbone.announce_layout()
        return backbone

    def _load(self) -> Any:
        if torch.cuda.is_available():
            model = loading.load(self._base, getattr(torch, self._dtype or "bfloat16"), device_map="cuda")
        else:
            model = loading.load(self._base, getattr(torch, self._dtype or "float32"), device_map=None)
        keep_attention_cap(model)
        if self._adapter:  # It is not merged, because in bfloat16 that would round the update away.
            with (
                blaming(f"model.name: cannot load the adapter {self._adapter}", "name a run's folder"),
                ignoring_tied_layers(),
            ):
                model = PeftModel.from_pretrained(model, self._adapter)
        return model.eval().requires_grad_(False)
