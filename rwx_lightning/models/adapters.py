"""Give a model a LoRA adapter, new or continued from an earlier run."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from peft.tuners.tuners_utils import check_target_module_exists
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rwx_lightning.errors import blaming
from rwx_lightning.models import families, token_rows
from rwx_lightning.models.loading import model_of
from rwx_lightning.models.readiness import freeze_unreachable, reachable_modules
from rwx_lightning.settings.training import PeftSettings

# The same weights make a different update if any of these settings of `LoraConfig` differs.
_SCALING_SETTINGS = ("r", "lora_alpha", "use_rslora")


def adapted(model: Any, peft: PeftSettings, trained_rows: Sequence[int] = ()) -> Any:
    """The model with a new adapter, unless `peft` is "none", and with the weights that get no gradient frozen.

    The adapter also trains the rows that the tokens in `trained_rows` have in the embedding and the head.
    """
    if peft.name != "none":
        lora = LoraConfig(r=peft.r, lora_alpha=peft.alpha, task_type="CAUSAL_LM", **_targets(model, peft))
        with blaming("peft.target_modules", "name the model's linear layers"), ignoring_tied_layers():
            if trained_rows:
                _add_row_layers(lora, model, len(trained_rows))
            model = get_peft_model(model, lora)
        for name in lora.rank_pattern:
            token_rows.confine(model.get_base_model().get_submodule(name), trained_rows)
    freeze_unreachable(model)
    return model


@contextmanager
def ignoring_tied_layers() -> Iterator[None]:
    """PEFT warns that an adapter on a tied embedding or head is hard to merge. `export` unties them first."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Model has `tie_word_embeddings=True`")
        yield


def _targets(model: Any, peft: PeftSettings) -> dict[str, Any]:
    """The arguments of `LoraConfig` that say which layers get an adapter."""
    if peft.target_modules != "all-linear":
        return {"target_modules": peft.target_modules}

    reachable = reachable_modules(model)
    linear_layers = _linear_layers(model)
    if any(families.is_routed_experts(name) for name in reachable):
        return {"target_modules": _targets_beside_experts([name for name in linear_layers if name in reachable])}
    unreachable = [name for name in linear_layers if name not in reachable]
    if unreachable:
        return {"target_modules": "all-linear", "exclude_modules": unreachable}
    return {"target_modules": "all-linear"}


def _linear_layers(model: Any) -> list[str]:
    """Their names, without the head's."""
    head = model.get_output_embeddings()
    modules = model.named_modules()
    return [name for name, module in modules if isinstance(module, nn.Linear | Conv1D) and module is not head]


def _targets_beside_experts(linear_layers: list[str]) -> list[str]:
    """Stands in for PEFT's "all-linear", which would add the router, and a full-size update of every expert."""
    targets = set()
    for name in linear_layers:
        if "." not in name or families.is_in_router(name):
            continue
        # PEFT reads a bare `down_proj` as the experts' too, so each name keeps its parent's: `mlp.down_proj`.
        *_, parent, layer = name.split(".")
        targets.add(f"{parent}.{layer}")
    return sorted(targets)


def _add_row_layers(lora: LoraConfig, model: Any, rows: int) -> None:
    """Target the embedding and the head too, with a rank of `rows`. One that is a target already stays as it is."""
    if lora.target_modules == "all-linear":
        lora.target_modules = set(_linear_layers(model))
    names = [name for name in token_rows.layer_names(model) if not check_target_module_exists(lora, name)]
    if isinstance(lora.target_modules, str):
        lora.target_modules = "|".join([lora.target_modules, *map(re.escape, names)])
    else:
        lora.target_modules = {*lora.target_modules, *names}
    lora.rank_pattern = dict.fromkeys(names, rows)
    # They keep the scale of the other layers, since vLLM has one scale for a whole adapter.
    lora.alpha_pattern = dict.fromkeys(names, lora.lora_alpha * rows / lora.r)


class EarlierAdapter:
    """The adapter that `peft.start_from` names."""

    def __init__(self, source: Path) -> None:
        self._source = source
        folder = model_of(str(source))
        with self._blaming_the_setting():
            if not Path(folder, "adapter_config.json").is_file():
                raise ValueError("it holds no adapter")
            self._config = LoraConfig.from_pretrained(folder)
            self._weights: dict[str, Tensor] = load_peft_weights(folder, "cpu")
        self.trained_rows: list[int] = []
        for name, weight in self._weights.items():
            if _layer_of(name) in self._config.rank_pattern:
                self.trained_rows = token_rows.selected_by(weight) or self.trained_rows

    def copy_into(self, model: Any) -> None:
        """Give a new adapter these weights. Merged into a 16-bit base, they would be rounded away.

        The new adapter's trained rows must start with this one's. Any further rows keep their update of zero.
        """
        config = model.active_peft_config
        weights = get_peft_model_state_dict(model, save_embedding_layers=False)
        of_rows = {name for name in weights if _layer_of(name) in config.rank_pattern}
        with self._blaming_the_setting():
            self._require_same_scaling(config)
            unmatched = (self._weights.keys() ^ weights.keys()) - of_rows
            if unmatched:
                raise ValueError(f"only one of the two adapters has {min(unmatched)}")
            for name, earlier in self._weights.items():
                if name in of_rows:
                    height, width = earlier.shape
                    weights[name][:height, :width] = earlier
                else:
                    weights[name] = earlier
            set_peft_model_state_dict(model, weights)

    def _require_same_scaling(self, config: LoraConfig) -> None:
        for setting in _SCALING_SETTINGS:
            earlier = getattr(self._config, setting)
            wanted = getattr(config, setting)
            if earlier != wanted:
                raise ValueError(f"its {setting} is {earlier}, not {wanted}")
        if self._config.alpha_pattern and not self.trained_rows:
            raise ValueError(f"its alpha_pattern is {self._config.alpha_pattern}, not {{}}")

    def _blaming_the_setting(self) -> AbstractContextManager[None]:
        fix = "name a LoRA run or adapter with the same peft settings"
        return blaming(f"peft.start_from: cannot use {self._source}", fix)


def _layer_of(saved_name: str) -> str:
    """`base_model.model.lm_head.lora_A.weight` -> `lm_head`"""
    layer, _, _ = saved_name.removeprefix("base_model.model.").partition(".lora_")
    return layer
