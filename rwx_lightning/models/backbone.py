"""A causal language model as training sees it: hidden states for the student and the teacher, and a head.

Shapes: T targets, K of them corrected; E hidden size; V vocabulary.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from transformers import PreTrainedModel

from rwx_lightning.batching.batch import MicroBatch
from rwx_lightning.batching.tree import Tree, build_tree
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError
from rwx_lightning.models.families import text_decoder, why_rows
from rwx_lightning.models.head import Head
from rwx_lightning.models.lora import fused_lora, plain_layers
from rwx_lightning.models.tree_pass import KeysAndValues, TreePass, reading_trees
from rwx_lightning.tokenizing.paths import FILLER

# However large the budget, no more than this many tokens times layers escape activation checkpointing.
_MAX_KEPT_ACTIVATIONS = 32_768

_IDLE = build_tree([FILLER.turns[0].student])


class Backbone:
    def __init__(self, model: PreTrainedModel | PeftModel, mesh: Mesh | None = None) -> None:
        is_peft = isinstance(model, PeftModel)
        self.model: PreTrainedModel = model.get_base_model() if is_peft else model
        if self.model.config.is_encoder_decoder or self.model.get_output_embeddings() is None:
            raise InputError("model.name: this is not a causal language model; load it with AutoModelForCausalLM.")
        adapter = model.active_peft_config if is_peft else None
        if adapter and (adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None)):
            raise InputError("peft: adapters that add tokens or react to them cannot be trained here; use plain LoRA.")
        self.as_given = model
        self.decoder = text_decoder(self.model)
        self.head = Head(self.model)
        self.config = self.model.config.get_text_config()
        self.why_rows = why_rows(self.config)
        self.mesh = mesh or Mesh()
        self._lora_layers = plain_layers(self.decoder)
        self._checkpointed = [
            layer for layer in getattr(self.decoder, "layers", []) if getattr(layer, "gradient_checkpointing", False)
        ]

    @property
    def takes_trees(self) -> bool:
        return self.why_rows is None

    @property
    def position_limit(self) -> int | None:
        """Past this length, positions have no embedding, or one that depends on the longest input of the pass."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
        if not rope or "dynamic" in rope.get("rope_type", ""):
            return getattr(self.config, "max_position_embeddings", None)
        return None

    @contextmanager
    def fitted(self) -> Iterator[None]:
        """Must enclose the backward too, since activation checkpointing runs the forward again there."""
        with fused_lora(self._lora_layers), reading_trees(self.decoder) if self.takes_trees else nullcontext():
            yield

    def hidden_states(self, micro: MicroBatch, max_tokens: int = 0) -> tuple[Tensor, Tensor | None]:
        """The student's [T, E] and, with no gradient, a live teacher's [K, E]."""
        fed, lent = micro.borrowed_from < 0, KeysAndValues()
        lending = {} if fed.all() else {"lend": micro.borrowed_from[~fed], "lent": lent}
        student = self.states(micro.student, max_tokens, **lending)
        with torch.no_grad():
            teacher = self.states(micro.teacher, fed=fed, borrowed=lent)
        return student, teacher if micro.teacher else None

    def states(self, tree: Tree | None, max_tokens: int = 0, **sharing: Any) -> Tensor:
        """The hidden state that predicts each target of a tree. `sharing` is for `TreePass`."""
        passes = self._passes(tree, **sharing) if tree else []
        hidden = self.run(passes, len(tree or _IDLE), max_tokens)
        if tree is None:
            return torch.empty(0)
        return hidden if self.takes_trees else hidden[torch.as_tensor(tree.reads)]

    def run(self, passes: list[Callable[[], Tensor]], tokens: int = 1, max_tokens: int = 0) -> Tensor:
        """The joined hidden states of passes over `tokens` in all. Under FSDP every rank must call this."""
        spare = self.mesh.passes_in_step(len(passes)) - len(passes)
        with self.fitted(), self._sparing_recomputation(tokens, max_tokens):
            # An idle pass stays in the graph, since the backward must keep step too.
            hidden = [run() for run in passes] + [self._passes(_IDLE)[0]()[:0] for _ in range(spare)]
        return torch.cat(hidden) if hidden else torch.empty(0)

    def _passes(self, tree: Tree, **sharing: Any) -> list[Callable[[], Tensor]]:
        if self.takes_trees:
            return [TreePass(self.decoder, tree, **sharing).run]
        borders = [*np.flatnonzero(tree.positions == 0), len(tree)]
        return [partial(self._row, tree.tokens[start:stop]) for start, stop in pairwise(borders)]

    def _row(self, tokens: np.ndarray) -> Tensor:
        """One plain forward, with the model's own attention."""
        input_ids = torch.as_tensor(tokens, dtype=torch.long, device=self.decoder.device)
        hidden: Tensor = self.decoder(input_ids=input_ids[None], use_cache=False).last_hidden_state[0]
        return hidden

    @contextmanager
    def _sparing_recomputation(self, tokens: int, max_tokens: int) -> Iterator[None]:
        """Let the last layers keep their activations, as many as take the room of one layer in a full micro-batch."""
        count = max(1, min(max_tokens, _MAX_KEPT_ACTIVATIONS) // tokens)
        spared = self._checkpointed[-count:]
        for layer in spared:
            layer.gradient_checkpointing = False
        try:
            yield
        finally:
            for layer in spared:
                layer.gradient_checkpointing = True
