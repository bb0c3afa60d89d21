"""Rebuild the trained model from a checkpoint, and merge its adapter."""

from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.models import adapters, frozen, loading
from rwx_lightning.running.checkpoint_files import read_checkpoint
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import PeftSettings


class Trained:
    """What a checkpoint holds of a model. `run` is the facts that `train` put in it for the export."""

    def __init__(self, path: Path) -> None:
        self._checkpoint = read_checkpoint(path)
        with blaming(f"checkpoint: cannot read the settings in {path}", "export it with the version that wrote it"):
            self.run: dict[str, Any] = self._checkpoint["run"]
            self.peft = validated(PeftSettings, **self.run["config"]["peft"])
        self.base: str = self.run["base"]
        self.step: int = self._checkpoint["global_step"]
        self.trained_rows: list[int] = self.run.get("trained_rows", [])
        state = self._checkpoint["state_dict"]
        self.weights: dict[str, Tensor] = {name.removeprefix("model."): tensor for name, tensor in state.items()}

    def adapter(self) -> PeftModel:
        """It stands on an empty frame, so the base's weights are not read."""
        model: PeftModel = self._filled(self._adapted(loading.frame(self.base)))
        return model

    def adapter_on_base(self) -> PeftModel:
        model: PeftModel = self._filled(self._with_base_weights())
        return model

    def whole_model(self) -> Any:
        """Of a run with no adapter. The base's weights are read only if the checkpoint lacks some."""
        model = self._adapted(loading.frame(self.base))
        if not self.weights.keys() >= model.state_dict().keys():
            model = self._with_base_weights()
        self._filled(model).tie_weights()
        return model

    def _adapted(self, model: Any) -> Any:
        return adapters.adapted(model, self.peft, self.trained_rows)

    def _filled(self, model: Any) -> Any:
        lacks_weights = not self.weights.keys() >= frozen.trained_weights(model).keys()
        left_over = model.load_state_dict(self.weights, strict=False, assign=True).unexpected_keys
        if lacks_weights or left_over:
            raise InputError(f"model.name: {self.base} is no longer the model that the run trained; restore it.")
        return model

    def _with_base_weights(self) -> Any:
        """The model as the run loaded it, in float32."""
        is_quantised = self.peft.name == "qlora"
        if is_quantised:
            loaded = loading.load_in_4_bits(self.base, torch.float32, torch.device("cpu"))
        else:
            loaded = loading.load(self.base, torch.float32)
        model = self._adapted(loaded)
        frozen.check_base(model, self._checkpoint)
        if is_quantised:  # The adapter was trained on the rounded weights, so it is merged into those.
            return self._adapted(model.unload().dequantize())
        return model


def merged(model: PeftModel) -> Any:
    """The Transformers model, with the adapter added into its weights. This uses up `model`."""
    _untie_adapted_layers(model)
    with adapters.ignoring_tied_layers():
        return model.merge_and_unload()


def _untie_adapted_layers(model: PeftModel) -> None:
    """An update of the embedding must not reach the head, nor one of the head the embedding."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    embedding, head = (getattr(layer, "base_layer", layer) for layer in layers)
    is_adapted = (embedding, head) != layers
    if is_adapted and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
        model.config.tie_word_embeddings = False
        model.config.get_text_config().tie_word_embeddings = False
