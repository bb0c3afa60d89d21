"""Keep an attention's or an indexer's result, so that activation checkpointing need not compute it a second time."""

from collections.abc import Callable, Sequence

from torch import Tensor


class Kept:
    """The result of one layer in one pass, from its forward until that is run again for the backward."""

    def __init__(self) -> None:
        self._result: Sequence[Tensor] = ()

    def or_else(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if self._result:
            result, self._result = self._result, ()
            return result
        result = compute()
        self._result = [tensor.detach() for tensor in result]
        return result
