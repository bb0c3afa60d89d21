"""Give a model a LoRA adapter, new or continued from an earlier run."""

from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from torch import nn

from rwx_lightning.errors import blaming
from rwx_lightning.models import families
from rwx_lightning.models.loading import model_of
from rwx_lightning.models.readiness import freeze_unreachable, reachable_modules
from rwx_lightning.settings.training import PeftSettings

# The same weights make a different update if any of these settings of `LoraConfig` differs.
_SCALING_SETTINGS = ("r", "lora_alpha", "use_rslora", "alpha_pattern")


def adapted(model: Any, peft: PeftSettings) -> Any:
    """The model with a new adapter, unless `peft` is "none", and with the weights that get no gradient frozen."""
    if peft.name != "none":
        targets = _targets(model, peft)
        lora = LoraConfig(r=peft.r, lora_alpha=peft.alpha, task_type="CAUSAL_LM", **targets)
        with blaming("peft.target_modules", "name the model's linear layers"):
            model = get_peft_model(model, lora)
    freeze_unreachable(model)
    return model


def _targets(model: Any, peft: PeftSettings) -> dict[str, Any]:
    """The arguments of `LoraConfig` that say which layers get an adapter."""
    if peft.target_modules != "all-linear":
        return {"target_modules": peft.target_modules}

    reachable = reachable_modules(model)
    linear_layers = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    if any(families.is_routed_experts(name) for name in reachable):
        return {"target_modules": _targets_beside_experts([name for name in linear_layers if name in reachable])}
    unreachable = [name for name in linear_layers if name not in reachable]
    if unreachable:
        return {"target_modules": "all-linear", "exclude_modules": unreachable}
    return {"target_modules": "all-linear"}


def _targets_beside_experts(linear_layers: list[str]) -> list[str]:
    """Stands in for PEFT's "all-linear", which would add the router, and a full-size update of every expert."""
    targets = set()
    for name in linear_layers:
        is_head = "." not in name
        if is_head or families.is_in_router(name):
            continue
        # PEFT reads a bare `down_proj` as the experts' too, so each name keeps its parent's: `mlp.down_proj`.
        *_, parent, layer = name.split(".")
        targets.add(f"{parent}.{layer}")
    return sorted(targets)


def start_from(model: Any, source: Path) -> None:
    """Give the new adapter the weights of an earlier one. Merged into a 16-bit base, they would be rounded away."""
    folder = model_of(str(source))
    with blaming(f"peft.start_from: cannot use {source}", "name a LoRA run or adapter with the same peft settings"):
        if not Path(folder, "adapter_config.json").is_file():
            raise ValueError("it holds no adapter")
        earlier_config = LoraConfig.from_pretrained(folder)
        earlier_weights = load_peft_weights(folder, "cpu")

        for setting in _SCALING_SETTINGS:
            earlier = getattr(earlier_config, setting)
            wanted = getattr(model.active_peft_config, setting)
            if earlier != wanted:
                raise ValueError(f"its {setting} is {earlier}, not {wanted}")
        new_weights = get_peft_model_state_dict(model, save_embedding_layers=False)
        unmatched = earlier_weights.keys() ^ new_weights.keys()
        if unmatched:
            raise ValueError(f"only one of the two adapters has {min(unmatched)}")

        set_peft_model_state_dict(model, earlier_weights)
