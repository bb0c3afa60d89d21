"""What differs between model families: which take prefix trees, and what they call their parts and settings.

Most causal language models train on rows without being named here. To let a family take trees:

1. Read its modelling code. Its tokens must meet only in causal attention, which it calls through `AttentionInterface`,
   in the kernels that `recurrent.py` names, or in an indexer like those of `indexer.py`. A window must be passed to the
   attention as `sliding_window`: one that exists only in the attention mask would be lost.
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
from transformers.modeling_layers import GradientCheckpointingLayer

from rwx_lightning.workarounds.modelling_functions import has_function

TREE_MODEL_TYPES = frozenset(
    {
        *("deepseek_v3", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa"),
        *("gemma2", "gemma3_text", "gemma4_text"),
        *("granite", "granitemoehybrid"),
        *("lfm2", "lfm2_moe"),
        *("ministral", "ministral3", "mistral"),
        *("phi", "phi3"),
        *("qwen2", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "qwen4_text"),
        *("glm5_next_text", "gpt_oss", "llama", "nemotron_h", "olmo3", "smollm3"),
    }
)

_FEED_FORWARD = ("mlp", "shared_mlp", "block_sparse_moe", "feed_forward")
# The parts of a layer that a token can skip if only its key and value are wanted. Each treats every token on its own.
_NOT_NEEDED_FOR_KEYS = re.compile("|".join([r"self_attn\.(q_proj|q_b_proj|o_proj|out_proj|dense)", *_FEED_FORWARD]))
# The full names of the modules that choose a token's experts, and of anything inside them.
_ROUTER = re.compile(r".*\.(gate|router|shared_expert_gate)(\..*)?")
# The attributes in which modules keep how much noise they add in training.
_NOISE_RATE = re.compile(r"dropout|layerdrop|jitter")


def why_rows(decoder: PreTrainedModel) -> str | None:
    """Why this text decoder cannot take prefix trees, if it cannot."""
    model_type = decoder.config.model_type
    if model_type not in TREE_MODEL_TYPES:
        return f"{model_type} is not listed for trees"
    if indexers_of(decoder) and not has_function(decoder, "create_compression_mask"):
        return f"{model_type} needs a newer Transformers for trees"
    return None


def why_not_split(decoder: PreTrainedModel, ranks: int) -> str | None:
    """Why this decoder's trees cannot be split over so many ranks, if they cannot."""
    config = decoder.config
    for layer in layers_of(decoder):
        for part in layer.children():
            if is_recurrent(part):
                return f"{config.model_type} has recurrent layers ({type(part).__name__}), which cannot be split"
    if config.num_attention_heads % ranks:
        return f"{ranks} does not divide this model's {config.num_attention_heads} attention heads"
    return None


def remembers_only_keys(decoder: PreTrainedModel) -> bool:
    """Whether attention's keys and values are all that a token leaves for later ones, so that passes can share them."""
    return not (is_recurrent(decoder) or indexers_of(decoder))


# The parts of a model.


def text_decoder(model: PreTrainedModel) -> PreTrainedModel:
    """The layers between the tokens and the head, without any vision or audio tower."""
    return getattr(model.base_model, "language_model", model.base_model)


def layers_of(decoder: PreTrainedModel) -> Sequence[nn.Module]:
    """A family that only takes rows may keep its layers elsewhere, and then this is empty."""
    return getattr(decoder, "layers", [])


def is_layer(module: nn.Module) -> bool:
    return isinstance(module, GradientCheckpointingLayer)


def is_in_feed_forward(name_in_layer: str) -> bool:
    return name_in_layer.partition(".")[0] in _FEED_FORWARD


def is_recurrent(layer_or_decoder: nn.Module) -> bool:
    """Each listed kind of recurrent layer has a short convolution."""
    return any(isinstance(module, nn.Conv1d) for module in layer_or_decoder.modules())


def indexers_of(decoder: PreTrainedModel) -> list[nn.Module]:
    return [module for name, module in decoder.named_modules() if name.endswith(".indexer")]


def parts_that_keys_do_not_need(layer: nn.Module) -> list[nn.Module]:
    parts = {name: part for name, part in layer.named_modules() if _NOT_NEEDED_FOR_KEYS.fullmatch(name)}
    # A recurrent mixer may have attention's names, but convolves its queries too.
    return [part for name, part in parts.items() if not (is_recurrent(layer) and name.startswith("self_attn"))]


def parts_to_tile(decoder: PreTrainedModel) -> list[nn.Module]:
    """The MLPs and norms. Each treats every token on its own, and keeps its input's shape."""
    parts = [part for part in decoder.modules() if type(part).__name__.endswith("RMSNorm")]
    for layer in layers_of(decoder):
        parts += [part for name, part in layer.named_children() if name in _FEED_FORWARD]
    return parts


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


def head_size(config: PretrainedConfig) -> int:
    stated = getattr(config, "qk_head_dim", None) or getattr(
        config, "head_dim", None
    )  # Latent attention has the first.
    return int(stated or config.hidden_size // config.num_attention_heads)


def chosen_keys(config: PretrainedConfig) -> int:
    """How many keys an indexer chooses for each token. A dense model has none."""
    return getattr(config, "index_topk", None) or 0


def index_group_size(config: PretrainedConfig) -> int:
    """How many tokens an indexer pools into one key."""
    return getattr(config, "index_group_size", 1)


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
