"""Turn a checkpoint into a folder that Transformers and vLLM open: weights, tokenizer, template and a card."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import GenerationConfig, PretrainedConfig
from transformers.utils import cached_file

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.models import adapters, frozen, loading
from rwx_lightning.run_folder import Row
from rwx_lightning.running.card import model_card
from rwx_lightning.running.checkpoint_files import read_checkpoint
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import PeftSettings

_PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")


def export(path: Path, history: list[Row], output: Path, *, merge: bool, dtype: str = "float32") -> None:
    """`history` is the run's metrics, for the card. Without an adapter there is nothing to `merge`."""
    checkpoint = read_checkpoint(path)
    with blaming(f"checkpoint: cannot read the settings in {path}", "export it with the version that wrote it"):
        run = checkpoint["run"]
        peft = validated(PeftSettings, **run["config"]["peft"])
    _, tokenizer = loading.load_config_and_tokenizer(run["base"])
    model = _trained_model(checkpoint, peft, merge)
    is_adapter = isinstance(model, PeftModel)
    if is_adapter:
        _save_adapter(model, getattr(torch, dtype), output)
    else:
        _save_whole_model(model, getattr(torch, dtype), run["base"], output)
    _save_chat_settings(model, tokenizer, run, output)
    card = model_card(run, checkpoint["global_step"], history, is_adapter)
    (output / "README.md").write_text(card, encoding="utf-8")


def _save_adapter(model: PeftModel, dtype: torch.dtype, output: Path) -> None:
    for weight in frozen.trained_weights(model).values():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(output, save_embedding_layers=False)


def _save_whole_model(model: Any, dtype: torch.dtype, base: str, output: Path) -> None:
    model.to(dtype)
    model.generation_config = GenerationConfig()  # `save_pretrained` refuses some published settings.
    model.save_pretrained(output)
    _keep_rope_keys(base, output / "config.json")
    for name in _PROCESSOR_FILES:  # A server needs them if the model has a vision tower.
        with suppress(OSError, TypeError):
            shutil.copyfile(cached_file(base, name), output / name)


def _save_chat_settings(model: Any, tokenizer: Any, run: dict[str, Any], output: Path) -> None:
    """The tokenizer with the template that the run trained with, and the base's settings for generation."""
    generation = GenerationConfig.from_model_config(model.config)
    with suppress(OSError):  # Not every model has settings of its own.
        generation = GenerationConfig.from_pretrained(run["base"])
    tokenizer.chat_template = run["template"]
    if run["template_stands_in"]:  # A base model does not yet stop where the packaged template ends a turn.
        tokenizer.eos_token = "<|im_end|>"
        stops = generation.eos_token_id
        if not isinstance(stops, list):
            stops = [stops]
        generation.eos_token_id = sorted({tokenizer.eos_token_id, *stops} - {None})
    generation.to_json_file(output / "generation_config.json")
    tokenizer.save_pretrained(output)


def _trained_model(checkpoint: dict[str, Any], peft: PeftSettings, merge: bool) -> Any:
    """The base's weights are read only if the checkpoint lacks some that will be written."""
    base = checkpoint["run"]["base"]
    state = {name.removeprefix("model."): tensor for name, tensor in checkpoint["state_dict"].items()}
    model = adapters.adapted(loading.frame(base), peft)
    needs_base_weights = merge
    if peft.name == "none":
        needs_base_weights = not state.keys() >= model.state_dict().keys()
    if needs_base_weights:
        model = _with_base_weights(checkpoint, peft)
    if not state.keys() >= frozen.trained_weights(model).keys():
        raise InputError(f"model.name: {base} is no longer the model that the run trained; restore it.")
    model.load_state_dict(state, strict=False, assign=True)
    if not isinstance(model, PeftModel):
        model.tie_weights()
    elif merge:
        _untie_adapted_head(model)
        return model.merge_and_unload()
    return model


def _with_base_weights(checkpoint: dict[str, Any], peft: PeftSettings) -> Any:
    """The model as the run loaded it, in float32."""
    base = checkpoint["run"]["base"]
    if peft.name == "qlora":
        loaded = loading.load_in_4_bits(base, torch.float32, torch.device("cpu"))
    else:
        loaded = loading.load(base, torch.float32)
    model = adapters.adapted(loaded, peft)
    frozen.check_base(model, checkpoint)
    if peft.name == "qlora":  # The adapter was trained on the rounded weights, so it is merged into those.
        return adapters.adapted(model.unload().dequantize(), peft)
    return model


def _untie_adapted_head(model: PeftModel) -> None:
    """Or the merge would change the embedding too."""
    if head := getattr(model.get_output_embeddings(), "base_layer", None):
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
        model.config.tie_word_embeddings = False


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
