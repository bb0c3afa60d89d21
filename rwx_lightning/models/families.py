"""What differs between model families: which take prefix trees, and what they call their parts and settings.

Most causal language models train on rows without being named here. To let a family take trees:

1. Read its modelling code. Its tokens must meet only in causal attention, which it calls through `AttentionInterface`.
   A window must be passed to that call as `sliding_window`: one that exists only in the attention mask would be lost.
2. Add its `model_type` to `TREE_MODEL_TYPES`.
3. If it has other names for the parts or the settings below, teach the functions here those names.
4. Run `test_trees` in tests/models/test_models.py, which compares a tiny instance of each listed type with the plain
   reference. Experts, windows and the like are switched on, and shrunk, in `FEATURES` in tests/samples.py.
5. List it in docs/models.md.
"""

import re
from collections.abc import Sequence

from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel

TREE_MODEL_TYPES = frozenset(
    {
        "gemma2",
        "gemma3_text",
        "glm4_moe",
        "gpt_oss",
        "granite",
        "granitemoehybrid",
        "llama",
        "mistral",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)

# Entries of `config.layer_types` whose state would run on from one branch of a tree into the next.
_RECURRENT_LAYERS = frozenset({"mamba", "linear_attention"})
# The children of a layer that come after its attention.
_FEED_FORWARD = frozenset({"mlp", "shared_mlp", "block_sparse_moe"})
# The full names of the modules that choose a token's experts, and of anything inside them.
_ROUTER = re.compile(r".*\.(gate|router|shared_expert_gate)(\..*)?")
# The attributes in which modules keep how much noise they add in training.
_NOISE_RATE = re.compile(r"dropout|layerdrop|jitter")


def why_rows(config: PretrainedConfig) -> str | None:
    """Why a model with this text config cannot take prefix trees, if it cannot."""
    if config.model_type not in TREE_MODEL_TYPES:
        return f"{config.model_type} is not listed for trees"
    layer_types = getattr(config, "layer_types", None) or ()
    if _RECURRENT_LAYERS.intersection(layer_types):
        return f"this {config.model_type} has recurrent layers"
    return None


# The parts of a model.


def text_decoder(model: PreTrainedModel) -> PreTrainedModel:
    """The layers between the tokens and the head, without any vision or audio tower."""
    return getattr(model.base_model, "language_model", model.base_model)


def layers_of(decoder: PreTrainedModel) -> Sequence[nn.Module]:
    """A family that only takes rows may keep its layers elsewhere, and then this is empty."""
    return getattr(decoder, "layers", [])


def attention_of(layer: nn.Module) -> nn.Module:
    return layer.get_submodule("self_attn")


def parts_that_keys_do_not_need(layer: nn.Module) -> list[nn.Module]:
    """The parts that a token can skip if only its key and value are wanted. Each treats every token on its own."""
    attention = attention_of(layer)
    feed_forward = [part for name, part in layer.named_children() if name in _FEED_FORWARD]
    return [attention.get_submodule("q_proj"), attention.get_submodule("o_proj"), *feed_forward]


def is_routed_experts(module_name: str) -> bool:
    return module_name.endswith(".experts")


def is_stacked_by_expert(weight_name: str, weight: Tensor) -> bool:
    """Whether the weight holds one matrix for each routed expert, along its first dimension."""
    return ".experts." in weight_name and weight.dim() == 3


def is_in_router(module_name: str) -> bool:
    return _ROUTER.fullmatch(module_name) is not None


def is_in_indexer(module_name: str) -> bool:
    """A sparse attention's indexer only picks which keys are seen, so no gradient reaches it."""
    return "indexer" in module_name.split(".")


def is_noise_rate(attribute_name: str) -> bool:
    return _NOISE_RATE.search(attribute_name) is not None


# The settings in a config.


def has_vision_tower(config: PretrainedConfig) -> bool:
    return hasattr(config, "vision_config") and "ConditionalGeneration" in str(config.architectures)


def experts_per_token(config: PretrainedConfig) -> int:
    return getattr(config, "num_experts_per_tok", 1)


def logit_scale(config: PretrainedConfig) -> float:
    """What the model multiplies its logits by."""
    multiplier = getattr(config, "logit_scale", None) or 1  # Cohere
    divisor = getattr(config, "logits_scaling", None) or 1  # Granite
    return multiplier / divisor


def logit_cap(config: PretrainedConfig) -> float | None:
    return getattr(config, "final_logit_softcapping", None)  # Gemma 2


def attention_cap(config: PretrainedConfig) -> float | None:
    return getattr(config, "attn_logit_softcapping", None)  # Gemma 2


def position_limit(config: PretrainedConfig) -> int | None:
    """Past this length, positions have no embedding, or one that depends on the longest input of the pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    rope_type = rope.get("rope_type", "")
    if rope_type == "longrope":
        return int(rope["original_max_position_embeddings"])
    if not rope or "dynamic" in rope_type:
        return getattr(config, "max_position_embeddings", None)
    return None
