"""A causal language model as training sees it: hidden states for the student and the teacher, and a head.

Shapes: T targets, K of them corrected; N tokens in a tree; E hidden size.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from transformers import PreTrainedModel

from rwx_lightning.batching.micro_batch import MicroBatch, micro_batch
from rwx_lightning.batching.tree import Tree, build_tree
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError
from rwx_lightning.models import families
from rwx_lightning.models.activations import Activations
from rwx_lightning.models.head import Head
from rwx_lightning.models.lora import fused_lora, plain_layers
from rwx_lightning.models.readiness import without_peft_wrapper
from rwx_lightning.models.tree_decoder import reading_trees
from rwx_lightning.models.tree_pass import KeysAndValues, TreePass
from rwx_lightning.settings.training import MAX_TOKENS
from rwx_lightning.tokenizing.paths import FILLER, Segment

_log = logging.getLogger(__name__)

Pass = Callable[[], Tensor]  # One call of the decoder, not yet made. It returns hidden states.

# What a rank reads when it has nothing left to do, but must keep step with the others.
_IDLE_TREE = build_tree([FILLER.turns[0].student])


class Backbone:
    """Runs a model's decoder over trees of tokens, in one pass if the model takes trees and row by row if not."""

    def __init__(
        self, model: PreTrainedModel | PeftModel, mesh: Mesh | None = None, max_tokens: int = MAX_TOKENS
    ) -> None:
        """`max_tokens` is the size of a full micro-batch."""
        _check_supported(model)
        self.as_given = model
        self.model = without_peft_wrapper(model)
        self.decoder = families.text_decoder(self.model)
        self.mesh = mesh or Mesh()
        self.head = Head(self.model, self.mesh.context)
        self.config = self.model.config.get_text_config()
        self.why_rows = families.why_rows(self.decoder)  # The start-up probe may find another reason.
        self._remembers_only_keys = families.remembers_only_keys(self.decoder)
        self._lora_layers = plain_layers(self.decoder)
        self._activations = Activations(self.decoder, max_tokens, self.mesh.context.size)

    @property
    def takes_trees(self) -> bool:
        return self.why_rows is None

    @property
    def shares_keys(self) -> bool:
        """Whether a pass can go on from the keys and values of an earlier one."""
        return self.takes_trees and self._remembers_only_keys

    @property
    def position_limit(self) -> int | None:
        """The longest path that the model reads exactly, if there is a limit."""
        return families.position_limit(self.config)

    @contextmanager
    def fitted(self) -> Iterator[None]:
        """Swap in our LoRA forward, tree attention and tiles.

        The block must enclose the backward too, since activation checkpointing runs the forward again there.
        """
        with ExitStack() as fittings:
            fittings.enter_context(fused_lora(self._lora_layers))
            if self.takes_trees:
                fittings.enter_context(reading_trees(self.decoder))
                fittings.enter_context(self._activations.tiling())
            yield

    def on_rows(self) -> "Backbone":
        """The same model, for passes that use its own attention and cache."""
        plain = copy(self)
        plain.why_rows = "rows were asked for"
        return plain

    def unsplit(self) -> "Backbone":
        """The same model, for work in which each rank reads texts of its own."""
        alone = copy(self)
        alone.mesh = self.mesh.unsplit()
        alone.head = Head(self.model)
        return alone

    def why_not_split(self, ranks: int) -> str | None:
        """Why this model would not be exact with so many ranks in a context group, if it would not."""
        if ranks == 1:
            return None
        return self.why_rows or families.why_not_split(self.decoder, ranks)

    def require_splittable(self, ranks: int) -> None:
        if reason := self.why_not_split(ranks):
            raise InputError(f"trainer.context_parallel: {reason}; set it to 1, or see docs/scale.md.")

    def announce_layout(self) -> None:
        if not self.mesh.is_first:
            return
        if self.takes_trees:
            _log.info("This model takes prefix trees, so shared tokens are computed once.")
        else:
            _log.warning("This model takes one path per row, so sessions share nothing: %s.", self.why_rows)

    def micro_batch(self, segments: Sequence[Segment], borrow: bool = True) -> MicroBatch:
        """The turns as this model reads them. Only a teacher with the student's weights can `borrow`."""
        return micro_batch(segments, self.takes_trees, borrow and self.shares_keys)

    def hidden_states(self, micro: MicroBatch) -> tuple[Tensor, Tensor | None]:
        """The student's [T, E] and, with no gradient, a live teacher's [K, E]."""
        fed_to_teacher = micro.borrowed_from < 0
        shared = KeysAndValues()
        if fed_to_teacher.all():
            student = self.states(micro.student)
        else:
            student = self.states(micro.student, lend=micro.borrowed_from[~fed_to_teacher], lent=shared)
        # This runs even with nothing to correct, since under FSDP another rank may have something.
        with torch.no_grad():
            teacher = self.states(micro.teacher, fed=fed_to_teacher, borrowed=shared)
        if micro.teacher is None:
            return student, None
        return student, teacher

    def states(self, tree: Tree | None, **sharing: Any) -> Tensor:
        """The hidden state that predicts each target of a tree: [T, E]. With no tree, this rank only keeps step.

        `sharing` says what a `TreePass` lends or borrows.
        """
        if tree is None:
            self.run([], len(_IDLE_TREE))
            return torch.empty(0)
        hidden = self.run(self._passes(tree, **sharing), len(tree))
        if self.takes_trees:
            return hidden
        return hidden[torch.as_tensor(tree.reads)]  # [N, E] -> [T, E]

    def run(self, passes: list[Pass], tokens: int = 1) -> Tensor:
        """Make passes that read `tokens` in all, and join their hidden states. Under FSDP every rank must call this."""
        idle_passes = self.mesh.passes_in_step(len(passes)) - len(passes)
        with self.fitted(), self._activations.of_pass(tokens):
            hidden = [make_pass() for make_pass in passes]
            hidden += [self._idle_pass() for _ in range(idle_passes)]
        if not hidden:
            return torch.empty(0)
        return torch.cat(hidden)

    def _passes(self, tree: Tree, **sharing: Any) -> list[Pass]:
        if self.takes_trees:
            keeps_results = not self._activations.budget.is_exceeded_by(len(tree))
            return [TreePass(self.decoder, tree, self.mesh.context, keeps_results, **sharing).run]
        row_starts = np.flatnonzero(tree.positions == 0)
        return [partial(self._row_pass, tree.tokens[start:stop]) for start, stop in pairwise([*row_starts, len(tree)])]

    def _row_pass(self, tokens: np.ndarray) -> Tensor:
        """One plain forward, with the model's own attention: [len(tokens), E]."""
        input_ids = torch.as_tensor(tokens, dtype=torch.long, device=self.decoder.device)
        hidden: Tensor = self.decoder(input_ids=input_ids[None], use_cache=False).last_hidden_state[0]
        return hidden

    def _idle_pass(self) -> Tensor:
        """An empty result, [0, E], that stays in the graph, since the ranks must keep step in the backward too."""
        (make_pass,) = self._passes(_IDLE_TREE)
        return make_pass()[:0]


def _check_supported(model: PreTrainedModel | PeftModel) -> None:
    base = without_peft_wrapper(model)
    if base.config.is_encoder_decoder or base.get_output_embeddings() is None:
        raise InputError("model.name: this is not a causal language model; load it with AutoModelForCausalLM.")
    if isinstance(model, PeftModel):
        adapter = model.active_peft_config
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            raise InputError("peft: adapters that add tokens or react to them cannot be trained here; use plain LoRA.")
