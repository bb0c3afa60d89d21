"""Turn a checkpoint into a folder that Transformers and vLLM open: weights, tokenizer, template and a card."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from jinja2 import Template
from peft import PeftModel
from transformers import GenerationConfig, PretrainedConfig
from transformers.utils import cached_file

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.learning.step import checkpoint_format
from rwx_lightning.models import adapters, frozen, loading
from rwx_lightning.models.frozen import trained_weights
from rwx_lightning.run_folder import Row
from rwx_lightning.running.panels import SUMMARY_ROWS
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import PeftSettings

_CARD = Path(__file__).with_name("model_card.md.jinja")


def export(path: Path, history: list[Row], output: Path, *, merge: bool, dtype: str = "float32") -> None:
    """`history` is the run's metrics, for the card. Without an adapter there is nothing to `merge`."""
    with blaming(f"checkpoint: cannot read {path}", "name one that `train` wrote"):
        checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
    checkpoint_format(checkpoint, "checkpoint")
    with blaming(f"checkpoint: cannot read the settings in {path}", "export it with the version that wrote it"):
        run = checkpoint["run"]
        peft = validated(PeftSettings, **run["config"]["peft"])
    _, tokenizer = loading.load_config_and_tokenizer(run["base"])
    model = _trained_model(checkpoint, peft, merge)
    if isinstance(model, PeftModel):
        for weight in trained_weights(model).values():
            weight.data = weight.data.to(getattr(torch, dtype))
        model.save_pretrained(output, save_embedding_layers=False)
    else:
        model.to(getattr(torch, dtype)).generation_config = GenerationConfig()
        model.save_pretrained(output)
        _keep_rope_keys(run["base"], output / "config.json")
        for name in ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"):
            with suppress(OSError, TypeError):  # A server needs them if the model has a vision tower.
                shutil.copyfile(cached_file(run["base"], name), output / name)

    generation = GenerationConfig.from_model_config(model.config)
    with suppress(OSError):  # Not every model has settings of its own.
        generation = GenerationConfig.from_pretrained(run["base"])
    tokenizer.chat_template = run["template"]
    if run["template_stands_in"]:  # A base model does not yet stop where the packaged template ends a turn.
        tokenizer.eos_token = "<|im_end|>"
        own = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
        generation.eos_token_id = sorted({tokenizer.eos_token_id, *own} - {None})
    generation.to_json_file(output / "generation_config.json")  # `save_pretrained` refuses some published settings.
    tokenizer.save_pretrained(output)
    card = _card(run, checkpoint["global_step"], history, isinstance(model, PeftModel))
    (output / "README.md").write_text(card, encoding="utf-8")


def _trained_model(checkpoint: dict[str, Any], peft: PeftSettings, merge: bool) -> Any:
    """The base's weights are read only if the checkpoint lacks some that will be written."""
    base = checkpoint["run"]["base"]
    state = {name.removeprefix("model."): tensor for name, tensor in checkpoint["state_dict"].items()}
    model = adapters.adapted(loading.frame(base), peft)
    is_whole = peft.name == "none" and state.keys() >= model.state_dict().keys()
    if not is_whole and (merge or peft.name == "none"):
        if peft.name == "qlora":
            loaded = loading.load_in_4_bits(base, torch.float32, torch.device("cpu"))
        else:
            loaded = loading.load(base, torch.float32)
        model = adapters.adapted(loaded, peft)
        frozen.check_base(model, checkpoint)
        if peft.name == "qlora":  # The adapter was trained on the rounded weights, so it is merged into those.
            model = adapters.adapted(model.unload().dequantize(), peft)
    if not state.keys() >= trained_weights(model).keys():
        raise InputError(f"model.name: {base} is no longer the model that the run trained; restore it.")
    model.load_state_dict(state, strict=False, assign=True)
    if not isinstance(model, PeftModel):
        model.tie_weights()
    elif merge:
        _untie_adapted_head(model)
        return model.merge_and_unload()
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
    for ours, theirs in ((config, original), (config.get("text_config", {}), original.get("text_config", {}))):
        ours |= {key: theirs[key] for key in theirs.keys() - ours.keys() if key.startswith(("rope_", "partial_rotary"))}
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def _card(run: dict[str, Any], step: int, history: list[Row], is_adapter: bool) -> str:
    validations = [row for row in history if "val/ce_tokens" in row and row["step"] <= step]
    first, last = (validations[0], validations[-1]) if validations else ({}, {})
    results = [(label, first[key], last[key]) for name, label in SUMMARY_ROWS.items() if (key := f"val/{name}") in last]
    is_local = Path(run["base"]).is_absolute()
    return Template(_CARD.read_text(encoding="utf-8"), trim_blocks=True, keep_trailing_newline=True).render(
        **run | {"base": Path(run["base"]).name if is_local else run["base"]},
        is_local=is_local,
        corrects=bool(run["config"]["loss"]["lambda"] and run["counts"]["Tokens to correct"]),
        is_adapter=is_adapter,
        step=step,
        results=results,
        measured_at=(first.get("step"), last.get("step")),
    )
