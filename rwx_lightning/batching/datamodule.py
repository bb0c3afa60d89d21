"""The Lightning data module: from logs to each rank's batches."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch import LightningDataModule
from transformers import PreTrainedTokenizerBase

from rwx_lightning.batching import plan
from rwx_lightning.batching.batch import Batch
from rwx_lightning.batching.loader import BatchLoader
from rwx_lightning.batching.split import Split, split_sessions
from rwx_lightning.errors import InputError
from rwx_lightning.files import user_cache
from rwx_lightning.sessions.schema import Outcome
from rwx_lightning.settings.common import HINT_FORMAT, Privacy, validated
from rwx_lightning.settings.training import MAX_TOKENS, DataSettings, Focus
from rwx_lightning.tokenizing.example_kinds import PreferencePairs, RecordedSessions
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.preparation import DataReport, Preparation
from rwx_lightning.tokenizing.revision import HintChoice, revised_store
from rwx_lightning.tokenizing.segments import TokenSettings
from rwx_lightning.tokenizing.store import Store
from rwx_lightning.tokenizing.template_choice import TemplateSetup

_Named = str | os.PathLike[str]  # A file, a folder, a glob or `hf:OWNER/NAME`.

_STEPS_IN_A_SCORING_BATCH = 8  # A larger batch packs more tightly, and shares more prefixes.
_BEFORE_THESE_KEYS = {"loss.focus": "turn", "data.weights": None, "data.val_path": None}  # What older runs did.


class SessionDataModule(LightningDataModule):
    """Reads recorded sessions and deals them into steps. It shards itself, so it needs no distributed sampler.

    The arguments mean what the `train` keys of the same names do (docs/configuration.md), except that
    `chat_template` is a template's source rather than a file. `pairs` reads preference pairs, for `DPOModule`.
    """

    # `setup` sets these. A session is known by its row in the store.
    store: Store
    report: DataReport
    split: Split

    def __init__(
        self,
        path: _Named | Sequence[_Named],
        tokenizer: PreTrainedTokenizerBase,
        *,
        weights: Sequence[float] | None = None,
        val_path: _Named | Sequence[_Named] | None = None,
        pairs: bool = False,
        sessions_per_step: int = 8,
        max_tokens: int = MAX_TOKENS,
        max_length: int | None = None,
        long: Literal["drop", "window"] = "drop",
        val_fraction: float = 0.0,
        default_outcome: Outcome | None = None,
        format: str | dict[str, Any] = "detect",
        tools: str | os.PathLike[str] | None = None,
        error_pattern: str | dict[str, Any] | None = None,
        bad_records: str | os.PathLike[str] | None = None,
        privacy: Privacy = "drop",
        not_personal: Sequence[str] = (),
        opt_out_list: str | os.PathLike[str] | None = None,
        chat_template: str | None = None,
        template_kwargs: dict[str, Any] | None = None,
        hint_format: str = HINT_FORMAT,
        earlier_hints: bool = False,
        correct_reasoning: bool = False,
        focus: Focus = "span",
        seed: int = 0,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("model.name: the tokenizer is not backed by `tokenizers`; use one with a tokenizer.json.")
        self.settings = validated(
            DataSettings,
            path=path,
            weights=weights,
            val_path=val_path,
            sessions_per_step=sessions_per_step,
            max_tokens=max_tokens,
            max_length=max_length,
            long=long,
            val_fraction=val_fraction,
            default_outcome=default_outcome,
            format=format,
            tools=tools,
            error_pattern=error_pattern,
            bad_records=bad_records,
            privacy=privacy,
            not_personal=not_personal,
            opt_out_list=opt_out_list,
            cache_dir=cache_dir,
        )
        self.tokenizer = tokenizer
        self.seed = seed
        self.pairs = pairs
        self.already_trained: set[str] = set()  # Fingerprints of sessions that the model knows. None is held out.
        self._token_settings = validated(
            TokenSettings,
            max_length=self.max_length,
            long=long,
            template_kwargs=dict(template_kwargs or {}),
            hint_format=hint_format,
            earlier_hints=earlier_hints,
            correct_reasoning=correct_reasoning,
            focus=focus,
        )
        self.example_kind = PreferencePairs(self.settings) if pairs else RecordedSessions(self.settings)
        self._chat_template = chat_template
        self._today = date.today()  # What the template's clock shows for the whole run.
        self._prepared: Preparation | None = None
        self._hint_choices: list[HintChoice] = []

    def setup(self, stage: str = "fit") -> None:
        self.load(strict=True)

    def load(self, strict: bool) -> None:
        """Unless `strict`, sessions with no outcome are counted, and having no session to train on is no error."""
        preparation = Preparation(
            data=self.settings,
            kind=self.example_kind,
            template_setup=TemplateSetup(self.tokenizer, self._chat_template, self._today),
            settings=self._token_settings.changed(max_length=self.max_length),  # The model may be known by now.
        )
        if preparation == self._prepared:
            return
        self.store, self.report = preparation.load(self.cache_dir, strict)
        sizes = self.report.source_sizes
        self.split = split_sessions(self.store, sizes, self.settings, self.seed, self.already_trained)
        if strict:
            self._require_sessions()
        self._prepared = preparation
        self._hint_choices = []

    def _require_sessions(self) -> None:
        if not len(self.train_sessions):
            lack = f"{self._named('data.path')} has no trainable turn"
        elif self.settings.val_path and not len(self.val_sessions):
            lack = f"{self._named('data.val_path')} has no turn to score"
        else:
            return
        left_out = self.report.sessions_left_out | self.split.left_out
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise InputError(
            f"{lack} (sessions: {reasons or 'none'}); "
            f"add {self.example_kind.description}, of at most {self.max_length:,} tokens (data.max_length)."
        )

    def _named(self, key: str) -> str:
        """The key with its sources, as an error starts."""
        return f"{key}: " + ", ".join(str(source.place) for source in self.settings.sources if source.key == key)

    @property
    def train_sessions(self) -> plan.Indices:
        return self.split.train

    @property
    def val_sessions(self) -> plan.Indices:
        return self.split.held_out

    @property
    def cache_dir(self) -> Path:
        return self.settings.cache_dir or user_cache()

    @property
    def preparation(self) -> Preparation:
        assert self._prepared, "call setup() first"
        return self._prepared

    @property
    def has_corrections(self) -> bool:
        return bool(self.store.kl_tokens[self.train_sessions].any())

    def use_hints(self, choices: list[HintChoice]) -> None:
        """Train with the hints that passed the check. The split and the steps stay as they are."""
        if choices != self._hint_choices:
            self.store = revised_store(self.preparation, self.store, self.report.template, choices)
            self._hint_choices = choices

    def require_targets(self, imitate: bool) -> None:
        """Refuse training data that leaves the denominator empty."""
        path = self._named("data.path")
        if imitate and not self.store.ce_tokens[self.train_sessions].any():
            raise InputError(
                f"{path} has no turn to imitate, so teacher and student could agree by ignoring the "
                "context; add successful sessions, or run the ablation +experiment=kl_only."
            )
        if not imitate and not self.has_corrections:
            raise InputError(f"{path} has no flagged turn with a hint to learn from; add some, or use +experiment=rft.")

    @property
    def max_length(self) -> int:
        """`data.max_length` if it is set. If not, the model's context length, or failing that the tokenizer's."""
        return self.settings.max_length or self._model_context_length() or int(self.tokenizer.model_max_length)

    def _model_context_length(self) -> int | None:
        if self.trainer is None:
            return None
        model = getattr(self.trainer.lightning_module, "model", None)
        if model is None:
            return None
        return context_length(model.config)

    def train_dataloader(self) -> BatchLoader:
        self.setup()
        return BatchLoader(self, self._deal)

    def _deal(self, epoch: int) -> list[plan.Indices]:
        sessions = self.split.sessions_of_epoch(self.seed, epoch)
        return plan.deal(sessions, self.store.ce_tokens, self.settings.sessions_per_step, self.seed, epoch)

    def val_dataloader(self) -> BatchLoader | list[Batch]:
        self.setup()
        batches = plan.chunk(self.val_sessions, self.settings.sessions_per_step)
        if not batches:  # Lightning takes an empty list for "no validation", but asks whether that was meant.
            warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
            return []
        return BatchLoader(self, lambda epoch: batches, resumes=False)

    def all_batches(self) -> BatchLoader:
        """Every session once, in the order of the logs, where those that share a prefix tend to be neighbours."""
        size = _STEPS_IN_A_SCORING_BATCH * self.settings.sessions_per_step
        batches = plan.chunk(np.arange(len(self.store)), size)
        return BatchLoader(self, lambda epoch: batches, resumes=False)

    def state_dict(self) -> dict[str, Any]:
        return {
            "today": self._today.isoformat(),
            "as_version_1": self._token_settings.as_version_1,
            "identity": self._identity(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._today = date.fromisoformat(state_dict["today"])
        as_version_1 = state_dict.get("as_version_1", True)  # Only version 1 did not save this key.
        self._token_settings = self._token_settings.changed(as_version_1=as_version_1)
        self.setup()
        if self.trainer and self.trainer.state.fn != "fit":
            return  # A checkpoint may be validated on any data.
        saved = _BEFORE_THESE_KEYS | state_dict["identity"]
        for key, value in self._identity().items():
            if saved[key] != value:
                raise InputError(f"{key}: this differs from the checkpoint's; restore it, or start a new run.")

    def _identity(self) -> dict[str, Any]:
        """What decides the contents of each step, under the key that a user would have to restore."""
        per_epoch = [part.per_epoch for part in self.split.by_source]
        held_out = hashlib.sha256("".join(self.store.fingerprints(self.val_sessions)).encode()).hexdigest()
        return {
            "seed": self.seed,
            "data.sessions_per_step": self.settings.sessions_per_step,
            "data.val_fraction": self.settings.val_fraction,
            "data.weights": per_epoch if self.settings.weights else None,
            "data.val_path": held_out if self.settings.val_path else None,
            "loss.focus": self._token_settings.focus,
            "data.path (the tokenized sessions)": [self.report.digest, int(self.val_sessions.sum())],
        }
