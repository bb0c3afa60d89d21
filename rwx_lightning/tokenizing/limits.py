"""How many tokens a model reads."""

from transformers import PretrainedConfig


def context_length(config: PretrainedConfig) -> int | None:
    length: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
    return length
