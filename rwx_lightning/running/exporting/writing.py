"""Turn a checkpoint into a folder that Transformers and vLLM open: weights, tokenizer, template and a card."""

import gc
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, PretrainedConfig
from transformers.utils import cached_file

from rwx_lightning.models import frozen, loading
from rwx_lightning.run_folder import Row
from rwx_lightning.running.example_turns import ExampleTurns
from rwx_lightning.running.exporting import checking
from rwx_lightning.running.exporting.card import model_card
from rwx_lightning.running.exporting.chat_settings import save_chat_settings
from rwx_lightning.running.exporting.restoring import Trained, merged
from rwx_lightning.running.exporting.serving import Serving

_PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")


def export(path: Path, history: list[Row], output: Path, *, merge: bool, dtype: str = "float32") -> Serving:
    """Write the checkpoint at `path`, and check what was written.

    `history` is the run's metrics, for the card. Without an adapter there is nothing to `merge`.
    """
    trained = Trained(path)
    config, tokenizer = loading.load_config_and_tokenizer(trained.base)
    tokenizer.chat_template = trained.run["template"]
    turns = ExampleTurns(tokenizer, tokenizer.chat_template, trained.run["config"]["model"]["template_kwargs"])

    is_adapter = trained.peft.name != "none" and not merge
    lost_in_bfloat16 = None
    if is_adapter:
        _write_adapter(trained, getattr(torch, dtype), output)
    elif trained.peft.name == "none":
        _write_fully_trained(trained, getattr(torch, dtype), output)
    else:
        lost_in_bfloat16 = _write_merged(trained, getattr(torch, dtype), output, checking.Sample(turns, tokenizer))
    save_chat_settings(output, trained.base, config, tokenizer, turns.stop_tokens)

    serving = Serving(trained, turns, is_adapter, dtype, lost_in_bfloat16)
    (output / "README.md").write_text(model_card(trained, history, serving), encoding="utf-8")
    return serving


def _write_adapter(trained: Trained, dtype: torch.dtype, output: Path) -> None:
    model = trained.adapter()
    for weight in frozen.trained_weights(model).values():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(output, save_embedding_layers=False)
    checking.require_same_adapter(output, model, trained.base, dtype)


def _write_fully_trained(trained: Trained, dtype: torch.dtype, output: Path) -> None:
    _save_whole_model(trained.whole_model(), dtype, trained.base, output)
    gc.collect()
    checking.require_same_model(output, trained.weights, dtype)


def _write_merged(trained: Trained, dtype: torch.dtype, output: Path, sample: checking.Sample) -> float:
    """Returns the share of the update that bfloat16 loses. Only one copy of the model is in memory at a time."""
    model = trained.adapter_on_base()
    trained_logits = sample.logits(model)
    with model.disable_adapter():
        base_logits = sample.logits(model)

    model = merged(model)
    expected = trained_logits
    if dtype != torch.float32:  # Rounding could hide a fault, so the merge is checked before it.
        checking.require_same_logits(sample.logits(model), trained_logits)
        _round_weights(model, dtype)
        expected = sample.logits(model)
    _save_whole_model(model, dtype, trained.base, output)
    del model
    gc.collect()

    reloaded = loading.load(str(output), torch.float32)
    checking.require_same_logits(sample.logits(reloaded), expected)
    _round_weights(reloaded, torch.bfloat16)
    return checking.share_of_update_lost(sample.logits(reloaded), trained_logits, base_logits)


def _round_weights(model: Any, dtype: torch.dtype) -> None:
    """Give them the values that they would have in `dtype`. They stay in float32."""
    for weight in model.parameters():
        weight.data.copy_(weight.data.to(dtype))


def _save_whole_model(model: Any, dtype: torch.dtype, base: str, output: Path) -> None:
    for weight in model.parameters():  # Buffers keep their precision. A router's bias needs it.
        weight.data = weight.data.to(dtype)
    model.generation_config = GenerationConfig()  # `save_pretrained` refuses some published settings.
    model.save_pretrained(output)
    _keep_rope_keys(base, output / "config.json")
    for name in _PROCESSOR_FILES:  # A server needs them if the model has a vision tower.
        with suppress(OSError, TypeError):
            shutil.copyfile(cached_file(base, name), output / name)


def _keep_rope_keys(base: str, path: Path) -> None:
    """Transformers 5 renames them, and a server that knows only the old names would silently use its defaults."""
    original, _ = PretrainedConfig.get_config_dict(base)
    config = json.loads(path.read_bytes())
    _add_rope_keys(config, original)
    _add_rope_keys(config.get("text_config", {}), original.get("text_config", {}))
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def _add_rope_keys(config: dict[str, Any], original: dict[str, Any]) -> None:
    for key, value in original.items():
        if key.startswith(("rope_", "partial_rotary")):
            config.setdefault(key, value)
