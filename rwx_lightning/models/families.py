"""What differs between model families. To let a family take prefix trees, list it here."""

from transformers import PretrainedConfig, PreTrainedModel

# All are tested against the plain reference, with shrunken windows. Tokens meet only in causal attention in each.
TREE_MODEL_TYPES = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "granite", "smollm3"}
    | {"gemma2", "gemma3_text", "gpt_oss", "granitemoehybrid"}
)


_RECURRENT_LAYERS = frozenset({"mamba", "linear_attention"})


def text_decoder(model: PreTrainedModel) -> PreTrainedModel:
    """The layers between the tokens and the head, without any vision or audio tower."""
    return getattr(model.base_model, "language_model", model.base_model)


def why_rows(config: PretrainedConfig) -> str | None:
    """Why a model with this text config cannot take prefix trees, if it cannot."""
    kind = config.model_type
    if kind not in TREE_MODEL_TYPES:
        return f"{kind} is not listed for trees"
    if _RECURRENT_LAYERS.intersection(getattr(config, "layer_types", None) or ()):
        return f"this {kind} has recurrent layers"
    return None
