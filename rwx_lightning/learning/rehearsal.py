"""Try the largest micro-batch before the first step, so that a run that will not fit fails at once."""

from typing import Any

import torch

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.errors import InputError
from rwx_lightning.learning.step import SteppingModule
from rwx_lightning.models.frozen import trained_weights
from rwx_lightning.tokenizing.paths import FILLER

DEVICE_TYPES = ("cuda",)  # On CPU, running out of memory kills the process instead of raising.


def rehearse(module: SteppingModule[Any], data: SessionDataModule) -> None:
    micro = _largest_micro_batch(module, data)
    fits = _fits(module, micro)
    module.zero_grad()
    if not module.mesh.meets_in_layers:  # Or the other ranks are waiting inside one, and cannot be asked.
        fits = module.trainer.strategy.reduce_boolean_decision(fits, all=True)
    if not fits:
        key = "data.max_tokens" if len(micro.session_ids) > 1 else "data.max_length"
        raise InputError(
            f"{key}: a micro-batch of about {len(micro.student):,} tokens does not fit in the GPU's memory; lower this "
            "setting, or run `preview` with the same arguments for a layout that fits."
        )


def _largest_micro_batch(module: SteppingModule[Any], data: SessionDataModule) -> MicroBatch:
    largest = module.micro_batch([FILLER])
    for batch in data.train_dataloader().heaviest():
        for segments in module.pack(batch):
            micro = module.micro_batch(segments)
            if len(micro.student) > len(largest.student):
                largest = micro
    return largest


def _fits(module: SteppingModule[Any], micro: MicroBatch) -> bool:
    """One forward and backward, beside the gradients and Adam's two moments that a real step holds too."""
    has_moments = "betas" in module.trainer.optimizers[0].defaults
    moments = []
    try:
        for weight in trained_weights(module).values():
            weight.grad = torch.zeros_like(weight)
            if has_moments:
                moments += [torch.empty_like(weight), torch.empty_like(weight)]
        with module.trainer.precision_plugin.forward_context():
            loss = module.score(micro, 0.0).loss
        module.backward(loss)
        if has_moments:  # Adam's update then takes room for one more copy of the weights.
            moments += map(torch.empty_like, trained_weights(module).values())
    except torch.OutOfMemoryError:
        return False
    return True
