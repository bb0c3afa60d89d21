"""AdamW whose steps are never longer than the loss can use.

Adam moves every weight by about the learning rate, however little there is to learn. The gradient predicts what a step
will do to the loss. No loss here can fall below zero, so a step that is predicted to change it by more than its whole
value is too long, and is shortened until the two are equal. This is Polyak's step size, used as an upper limit.
"""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from rwx_lightning.distributed.sharding import whole


def norm_of_gradients(weights: Iterable[Tensor]) -> float:
    """Under FSDP every rank must call this."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return float(whole(nn.utils.get_total_norm(gradients)))


class LimitedAdamW(AdamW):
    """The module calls `shorten_last_step` after each step. The moments are those of plain AdamW."""

    @torch.no_grad()
    def shorten_last_step(self, loss: float, gradient_norm: float) -> float:
        """Returns the share of the step that is kept. `gradient_norm` is from before any clipping."""
        if not 0 < gradient_norm < math.inf:  # There is no gradient, or a float16 scaler has skipped the step.
            return 1.0
        weights = [weight for group in self.param_groups for weight in group["params"]]
        clipping = norm_of_gradients(weights) / gradient_norm
        changes = [(gradient * step).sum() for _, gradient, step in self._last_steps()]
        predicted_change = abs(float(whole(torch.stack(changes).sum()))) / clipping
        if predicted_change <= abs(loss):  # Rounding can leave a KL just below zero.
            return 1.0
        kept = abs(loss) / predicted_change
        for weight, _, step in self._last_steps():
            weight.sub_(step, alpha=1 - kept)
        return kept

    def _last_steps(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each weight, its gradient, and what was added to it. That is worked out again, so that no copy is kept."""
        for group in self.param_groups:
            mean_decay, square_decay = group["betas"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                steps = float(state["step"])
                mean = state["exp_avg"] / (1 - mean_decay**steps)
                square = state["exp_avg_sq"] / (1 - square_decay**steps)
                yield weight, weight.grad, -group["lr"] * mean / (square.sqrt() + group["eps"])
