"""What a run needs of each GPU, and the smallest layout in which it fits."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.distributed.context import require_whole_groups
from rwx_lightning.learning.footprint import Footprint, Layout, ModelSizes
from rwx_lightning.models import adapters
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.reports.page import Table
from rwx_lightning.settings.previewing import PreviewSettings
from rwx_lightning.settings.training import TrainerSettings

_GIGA = 1e9
_USABLE_SHARE = 0.9  # The rest goes to CUDA itself, and to gaps between tensors.
_GPUS_PER_NODE = 8
_POWERS_OF_TWO = [2**power for power in range(11)]


class MemoryEstimate:
    """Of the run that the settings describe. `frame` is its model without weights, and is given its adapter."""

    def __init__(self, data: SessionDataModule, settings: PreviewSettings, frame: Any) -> None:
        self._settings = settings
        self._backbone = Backbone(adapters.adapted(frame, settings.peft))
        self._layout = _layout_asked_for(settings.trainer)
        self._backbone.require_splittable(self._layout.context_parallel)
        self._footprint = _footprint(data, settings, self._backbone)

    def table(self) -> Table:
        footprint, layout = self._footprint, self._layout
        parts = {
            "weights, gradients and the optimizer's state": footprint.weights(layout),
            "gathered weights and buffers": footprint.working_copies(layout),
            f"activations of {footprint.tokens:,} tokens": footprint.activations(layout),
            "in all": footprint.total(layout),
        }
        if on_host := footprint.on_host(layout):
            parts["and in host memory"] = on_host
        return [["Memory of each GPU, estimated", ""], *([name, _gigabytes(size)] for name, size in parts.items())]

    def advice(self) -> str:
        verdict = "fits" if self._fits(self._layout) else "does not fit"
        needed = _gigabytes(self._footprint.total(self._layout))
        opening = f"At about {needed} a GPU, this run {verdict} GPUs of {self._settings.gpu_gb:g} GB."
        smallest = next(filter(self._fits, _layouts(self._backbone, self._settings)), None)
        if smallest is None:
            return f"{opening} No layout does: lower data.max_tokens and data.max_length, or use larger GPUs."
        if smallest == self._layout:
            return opening
        return f"{opening} The smallest layout that fits is {_as_settings(smallest)}."

    def _fits(self, layout: Layout) -> bool:
        return self._footprint.total(layout) <= _USABLE_SHARE * self._settings.gpu_gb * _GIGA


def _gigabytes(size: float) -> str:
    return f"{size / _GIGA:,.1f} GB"


def _footprint(data: SessionDataModule, settings: PreviewSettings, backbone: Backbone) -> Footprint:
    """Of the largest micro-batch among the heaviest steps, if one rank took them whole."""
    recipe = Recipe.of(settings)
    tokens = targets = 1
    for batch in data.train_dataloader().heaviest():
        for group in batch.pack(imitate=recipe.imitates, correct=recipe.corrects, as_tree=backbone.takes_trees):
            micro = backbone.micro_batch(group, borrow=False)
            tokens, targets = max((tokens, targets), (len(micro.student), len(micro.targets)))
    is_live = settings.teacher.weights == "live"
    return Footprint(
        ModelSizes.of(backbone.as_given),
        tokens,
        targets,
        settings.data.max_tokens,
        checkpoints_activations=settings.model.activation_checkpointing,
        in_bf16=settings.trainer.precision != "32-true",
        in_4_bits=settings.peft.name == "qlora",
        has_moments=settings.optim.name == "adamw",
        has_teacher_copy=not (is_live or recipe.reads_pairs),
        lends_keys=is_live and recipe.corrects and backbone.shares_keys,
    )


def _layout_asked_for(trainer: TrainerSettings) -> Layout:
    """`preview` may run where the GPUs are not, so "all of them" means a usual node's."""
    devices = trainer.devices
    if isinstance(devices, list):
        devices = len(devices)
    elif devices in ("auto", -1):
        devices = _GPUS_PER_NODE
    strategy = trainer.strategy if trainer.strategy in ("fsdp", "hsdp") else "ddp"
    layout = Layout(strategy, int(devices), trainer.num_nodes, trainer.context_parallel)
    require_whole_groups(layout.ranks, layout.context_parallel)
    return layout


def _layouts(backbone: Backbone, settings: PreviewSettings) -> Iterator[Layout]:
    """With the fewest GPUs first and, among as many, with the least to exchange."""
    strategies = ["ddp"] if settings.peft.name == "qlora" else ["ddp", "hsdp", "fsdp"]
    splits = [size for size in _POWERS_OF_TWO if not backbone.why_not_split(size)]
    for ranks, context_parallel, strategy in product(_POWERS_OF_TWO, splits, strategies):
        devices = min(ranks, _GPUS_PER_NODE)
        is_plain_fsdp = strategy == "hsdp" and ranks == devices
        if context_parallel <= ranks and not is_plain_fsdp:
            yield Layout(strategy, devices, ranks // devices, context_parallel)


def _as_settings(layout: Layout) -> str:
    if layout.ranks == 1:
        return "one GPU"
    words = [f"trainer={layout.strategy}", f"trainer.devices={layout.devices}"]
    if layout.nodes > 1:
        words.append(f"trainer.num_nodes={layout.nodes}")
    if layout.context_parallel > 1:
        words.append(f"trainer.context_parallel={layout.context_parallel}")
    return " ".join(words)
