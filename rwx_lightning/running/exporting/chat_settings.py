"""Save the tokenizer with the template that the run trained with, and settings that stop where its turns end."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import GenerationConfig, PretrainedConfig

from rwx_lightning.sessions.values import as_list


def save_chat_settings(
    output: Path, base: str, config: PretrainedConfig, tokenizer: Any, stop_tokens: list[int]
) -> None:
    """`tokenizer` has the run's template. Of `stop_tokens`, the first is the one that ends an answer."""
    generation = GenerationConfig.from_model_config(config)
    with suppress(OSError):  # Not every model has settings of its own.
        generation = GenerationConfig.from_pretrained(base)

    of_base = [token for token in as_list(generation.eos_token_id) if token is not None]
    if added := [token for token in stop_tokens if token not in of_base]:
        generation.eos_token_id = of_base + added
        # Some servers read only the tokenizer's. But a template that writes `eos_token` would change with it.
        if stop_tokens[0] in added and "eos_token" not in tokenizer.chat_template:
            tokenizer.eos_token = tokenizer.convert_ids_to_tokens(stop_tokens[0])
    generation.to_json_file(output / "generation_config.json")
    tokenizer.save_pretrained(output)
