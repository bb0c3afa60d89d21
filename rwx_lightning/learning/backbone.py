"""A causal language model as training sees it: hidden states for the student and the teacher, and a head.

Shapes: T targets, of which the last K are corrected; E hidden size; V vocabulary.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor, nn
from transformers import PreTrainedModel

from rwx_lightning.batching.batch import MicroBatch
from rwx_lightning.batching.tree import Tree
from rwx_lightning.errors import InputError
from rwx_lightning.learning.lora import fused_lora
from rwx_lightning.learning.tree_pass import TreePass, reading_trees

# Each is tested against the plain reference. Tokens meet only in full causal attention in all of them.
TREE_MODEL_TYPES = frozenset({"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "granite", "smollm3"})

# However large the budget, no more than this many tokens times layers escape activation checkpointing.
_MAX_KEPT_ACTIVATIONS = 32_768


class Head:
    """Hidden states to logits. The scale and cap are read from the config, and checked by the start-up probe."""

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config()
        self.linear: nn.Module = model.get_output_embeddings()
        self.vocabulary: int = model.get_output_embeddings().weight.shape[0]
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)

    def __call__(self, hidden: Tensor) -> Tensor:
        """[T, E] -> [T, V], in at least float32."""
        logits: Tensor = self.linear(hidden)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits


class Backbone:
    def __init__(self, model: PreTrainedModel | PeftModel) -> None:
        is_peft = isinstance(model, PeftModel)
        self.model: PreTrainedModel = model.get_base_model() if is_peft else model
        if self.model.config.is_encoder_decoder or self.model.get_output_embeddings() is None:
            raise InputError("model.name: this is not a causal language model; load it with AutoModelForCausalLM.")
        adapter = model.active_peft_config if is_peft else None
        if adapter and (adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None)):
            raise InputError("peft: adapters that add tokens or react to them cannot be trained here; use plain LoRA.")
        self.as_given = model
        self.decoder: PreTrainedModel = self.model.base_model
        self.head = Head(self.model)
        self.config = self.model.config.get_text_config()
        self.why_rows = self._reason_against_trees()  # None while the model takes trees.
        self._checkpointed = [
            layer for layer in getattr(self.decoder, "layers", []) if getattr(layer, "gradient_checkpointing", False)
        ]

    def _reason_against_trees(self) -> str | None:
        if self.model.config.model_type not in TREE_MODEL_TYPES:
            return f"{self.model.config.model_type} is not listed for trees"
        layer_types = set(getattr(self.config, "layer_types", None) or [])
        if layer_types != {"full_attention"} and getattr(self.config, "sliding_window", None):
            return "it attends through a sliding window"
        return None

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
        with fused_lora(self.decoder), reading_trees(self.decoder) if self.takes_trees else nullcontext():
            yield

    def hidden_states(self, micro: MicroBatch, max_tokens: int = 0) -> tuple[Tensor, Tensor | None]:
        """The student's [T, E] and, with no gradient, the teacher's [K, E]."""
        with self.fitted(), self._sparing_recomputation(len(micro.student), max_tokens):
            if not self.takes_trees:
                student = self._rows(micro.student)
                with torch.no_grad():
                    return student, self._rows(micro.teacher) if micro.teacher else None

            fed = micro.borrowed_from < 0
            student_pass = TreePass(self.decoder, micro.student, lend=None if fed.all() else micro.borrowed_from[~fed])
            student = student_pass.run()
            if not micro.teacher:
                return student, None
            with torch.no_grad():
                return student, TreePass(self.decoder, micro.teacher, fed=fed, borrowed=student_pass.lent).run()

    def _rows(self, rows: Tree) -> Tensor:
        """One plain forward per row, with the model's own attention."""
        tokens = torch.as_tensor(rows.tokens, dtype=torch.long, device=self.decoder.device)
        borders = [*np.flatnonzero(rows.positions == 0), len(rows)]
        hidden = [
            self.decoder(input_ids=tokens[None, start:stop], use_cache=False).last_hidden_state[0]
            for start, stop in pairwise(borders)
        ]
        return torch.cat(hidden)[torch.as_tensor(rows.reads, device=tokens.device)]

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
