"""Give a model a LoRA adapter, new or continued from an earlier run."""

import re
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from torch import nn

from rwx_lightning.errors import blaming
from rwx_lightning.models.loading import model_of
from rwx_lightning.models.readiness import freeze_unreachable, reachable_modules
from rwx_lightning.settings.training import PeftSettings

_ROUTER = re.compile(r".*\.(gate|router|shared_expert_gate)(\..*)?")


def _linear_layers(model: Any) -> dict[str, Any]:
    """What `all-linear` means. With experts PEFT would add the router, and a full-size update of every expert."""
    reachable = reachable_modules(model)
    linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    targets: Any = "all-linear"
    if any(name.endswith(".experts") for name in reachable):
        # PEFT reads a bare `down_proj` as the experts' too, so each name keeps its parent's.
        chosen = [name for name in linear if name in reachable and "." in name and not _ROUTER.fullmatch(name)]
        targets = sorted({".".join(name.split(".")[-2:]) for name in chosen})
    elif unreachable := [name for name in linear if name not in reachable]:
        return {"target_modules": targets, "exclude_modules": unreachable}
    return {"target_modules": targets}


def adapted(model: Any, peft: PeftSettings) -> Any:
    if peft.name != "none":
        named = {"target_modules": peft.target_modules}
        targets = _linear_layers(model) if peft.target_modules == "all-linear" else named
        lora = LoraConfig(r=peft.r, lora_alpha=peft.alpha, task_type="CAUSAL_LM", **targets)
        with blaming("peft.target_modules", "name the model's linear layers"):
            model = get_peft_model(model, lora)
    freeze_unreachable(model)
    return model


def start_from(model: Any, source: Path) -> None:
    """Give the new adapter the weights of an earlier one. Merged into a 16-bit base, they would be rounded away."""
    folder, ours = model_of(str(source)), model.active_peft_config
    with blaming(f"peft.start_from: cannot use {source}", "name a LoRA run or adapter with the same peft settings"):
        if not Path(folder, "adapter_config.json").is_file():
            raise ValueError("it holds no adapter")
        theirs, weights = LoraConfig.from_pretrained(folder), load_peft_weights(folder, "cpu")
        for key in ("r", "lora_alpha", "use_rslora", "alpha_pattern"):
            if getattr(theirs, key) != getattr(ours, key):
                raise ValueError(f"its {key} is {getattr(theirs, key)}, not {getattr(ours, key)}")
        if differing := weights.keys() ^ get_peft_model_state_dict(model, save_embedding_layers=False).keys():
            raise ValueError(f"only one of the two adapters has {min(differing)}")
        set_peft_model_state_dict(model, weights)
