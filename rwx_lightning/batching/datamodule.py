"""The Lightning data module: from a sessions file to each rank's batches."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch import LightningDataModule
from transformers import PreTrainedTokenizerBase

from rwx_lightning.batching import plan
from rwx_lightning.batching.batch import Batch, share_of_rank
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError
from rwx_lightning.files import user_cache
from rwx_lightning.sessions.schema import Outcome
from rwx_lightning.settings.common import HINT_FORMAT, Privacy, validated
from rwx_lightning.settings.training import DataSettings, Focus, TargetSettings, TeacherSettings
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.preparation import DataReport, HintChoice, Preparation
from rwx_lightning.tokenizing.segments import TokenSettings
from rwx_lightning.tokenizing.store import Store


class SessionDataModule(LightningDataModule):
    """Reads recorded sessions and deals them into steps. It shards itself, so it needs no distributed sampler.

    The arguments mean what the `train` keys of the same names do (docs/configuration.md), except that
    `chat_template` is a template's source rather than a file. `pairs` reads preference pairs, for `DPOModule`.
    """

    store: Store
    report: DataReport
    train_sessions: plan.Indices
    val_sessions: plan.Indices

    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: PreTrainedTokenizerBase,
        *,
        pairs: bool = False,
        sessions_per_step: int = 8,
        max_tokens: int = 32_768,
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
        self.teacher = validated(TeacherSettings, hint_format=hint_format, earlier_hints=earlier_hints)
        if pairs and long == "window":
            raise InputError("data.long: a pair is scored with its whole prompt; use drop.")
        self.tokenizer, self.seed, self.pairs = tokenizer, seed, pairs
        self._chat_template, self._template_kwargs = chat_template, dict(template_kwargs or {})
        self._targets = validated(TargetSettings, focus=focus, correct_reasoning=correct_reasoning)
        self._as_version_1 = False
        self._today = date.today()  # What the template's clock shows for the whole run.
        self._prepared: Preparation | None = None
        self._hint_choices: list[HintChoice] = []

    def setup(self, stage: str = "fit") -> None:
        self.load(strict=True)

    def load(self, strict: bool) -> None:
        """Unless `strict`, sessions with no outcome are counted, and having no session to train on is no error."""
        settings = self.settings
        tokens = TokenSettings(
            max_length=self.max_length,
            long=settings.long,
            template_kwargs=self._template_kwargs,
            hint_format=self.teacher.hint_format,
            earlier_hints=self.teacher.earlier_hints,
            correct_reasoning=self._targets.correct_reasoning,
            focus=self._targets.focus,
            as_version_1=self._as_version_1,
        )
        preparation = Preparation(settings, self.tokenizer, self._chat_template, tokens, self._today, self.pairs)
        if preparation == self._prepared:
            return
        self.store, self.report = preparation.load(self.cache_dir, strict)
        if strict and not len(self.store):
            reasons = ", ".join(f"{count} {reason}" for reason, count in self.report.sessions_left_out.items())
            wanted = "a preference pair" if self.pairs else "a successful session or a flagged turn with a hint"
            raise InputError(
                f"data.path: {settings.path} has no trainable turn (sessions: {reasons or 'none'}); "
                f"add {wanted}, of at most {self.max_length:,} tokens "
                "(data.max_length)."
            )
        self.train_sessions, self.val_sessions = plan.split(
            self.store.groups(), self.store.ce_tokens, self.store.kl_tokens, settings.val_fraction, self.seed
        )
        self._prepared, self._hint_choices = preparation, []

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
            self.store = self.preparation.revised(self.store, self.report.template, choices)
            self._hint_choices = choices

    def require_targets(self, imitate: bool) -> None:
        """Refuse training data that leaves the denominator empty."""
        path = self.settings.path
        if imitate and not self.store.ce_tokens[self.train_sessions].any():
            raise InputError(
                f"data.path: {path} has no turn to imitate, so teacher and student could agree by ignoring the "
                "context; add successful sessions, or run the ablation +experiment=kl_only."
            )
        if not imitate and not self.has_corrections:
            raise InputError(
                f"data.path: {path} has no flagged turn with a hint to learn from; add some, or use +experiment=rft."
            )

    @property
    def max_length(self) -> int:
        model = getattr(self.trainer.lightning_module, "model", None) if self.trainer else None
        of_model = context_length(model.config) if model is not None else None
        return self.settings.max_length or of_model or int(self.tokenizer.model_max_length)

    def train_dataloader(self) -> "BatchLoader":
        self.setup()
        size = self.settings.sessions_per_step
        return BatchLoader(
            self, lambda epoch: plan.deal(self.train_sessions, self.store.ce_tokens, size, self.seed, epoch)
        )

    def val_dataloader(self) -> "BatchLoader | list[Batch]":
        self.setup()
        batches = plan.chunk(self.val_sessions, self.settings.sessions_per_step)
        if not batches:  # Lightning takes an empty list for "no validation", but asks whether that was meant.
            warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
            return []
        return BatchLoader(self, lambda epoch: batches, resumes=False)

    def all_batches(self) -> "BatchLoader":
        """Every session once, in the order of the file, where those that share a prefix tend to be neighbours."""
        batches = plan.chunk(np.arange(len(self.store)), 8 * self.settings.sessions_per_step)
        return BatchLoader(self, lambda epoch: batches, resumes=False)

    def state_dict(self) -> dict[str, Any]:
        return {"today": self._today.isoformat(), "as_version_1": self._as_version_1, "identity": self._identity()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._today = date.fromisoformat(state_dict["today"])
        self._as_version_1 = state_dict.get("as_version_1", True)
        self.setup()
        if self.trainer and self.trainer.state.fn != "fit":
            return  # A checkpoint may be validated on any data.
        saved = {"loss.focus": "turn"} | state_dict["identity"]  # Version 1 knew no other focus.
        for key, value in self._identity().items():
            if saved[key] != value:
                raise InputError(f"{key}: this differs from the checkpoint's; restore it, or start a new run.")

    def _identity(self) -> dict[str, Any]:
        """What decides the contents of each step."""
        return {
            "seed": self.seed,
            "data.sessions_per_step": self.settings.sessions_per_step,
            "data.val_fraction": self.settings.val_fraction,
            "loss.focus": self._targets.focus,
            "data.path (the tokenized sessions)": [self.report.digest, int(self.val_sessions.sum())],
        }


class BatchLoader:
    """Yields this rank's share of each planned batch."""

    def __init__(
        self, data: SessionDataModule, batches_of_epoch: Callable[[int], list[plan.Indices]], resumes: bool = True
    ) -> None:
        self._data, self._batches_of_epoch, self._resumes = data, batches_of_epoch, resumes
        self._length = len(batches_of_epoch(0))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        trainer, epoch, done = self._data.trainer, 0, 0
        if trainer and trainer.training and self._resumes:
            epoch, done = trainer.current_epoch, trainer.fit_loop.epoch_loop.batch_progress.current.ready
        batches = self._batches_of_epoch(epoch)
        yield from self._load(batches, range(done, len(batches)))

    def heaviest(self, count: int = 16) -> Iterator[Batch]:
        """The first epoch's batches with the most tokens, and those with the longest sessions."""
        batches = self._batches_of_epoch(0)
        sizes = [self._data.store.stored_tokens[batch] for batch in batches]
        ranked = [np.argsort([measure(size) for size in sizes])[-count:] for measure in (np.sum, np.max)]
        return self._load(batches, np.union1d(*ranked))

    def _load(self, batches: list[plan.Indices], chosen: Iterable[int]) -> Iterator[Batch]:
        store, mesh = self._data.store, Mesh.of(self._data.trainer)
        counts = plan.EpochCounts(
            ce_tokens=np.array([store.ce_tokens[sessions].sum() for sessions in batches]),
            kl_tokens=np.array([store.kl_tokens[sessions].sum() for sessions in batches]),
            sessions=np.array([len(sessions) for sessions in batches]),
        )
        for index in chosen:
            segments = [segment for session in batches[index] for segment in store.segments(session)]
            share = share_of_rank(segments, mesh.data_rank, mesh.data_parallel_size)
            yield Batch(share, self._data.settings.max_tokens, counts)

    # The position is read from the trainer's own progress. These tell Lightning that the loader does resume.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
