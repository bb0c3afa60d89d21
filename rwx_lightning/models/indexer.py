"""Run a sparse attention's indexer over a prefix tree, so that each token chooses among its ancestors only.

The indexer is the model's own. It reads the tree a few tokens at a time, as it would in generation, from a cache that
holds the keys of the current path.

Shapes: N tokens in the tree, K keys chosen by each; D the size of an index key.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rwx_lightning.batching.tree import Tree
from rwx_lightning.distributed.context import ContextGroup

_QUERIES_PER_CALL = 128  # A call's scores are queries by heads by keys.
_PER_TOKEN_INPUTS = ("hidden_states", "q_resid", "position_embeddings")


class _PathCache:
    """What an indexer asks of a cache. Some indexers pool a group of tokens into one key."""

    def __init__(self) -> None:
        self._keys: list[Tensor] = []  # Together [1, groups, D]

    def go_back_to(self, groups: int) -> None:
        self._keys = [keys[:, :groups] for keys in self._keys]

    def get_compression_tail(self, layer: int) -> None:
        """There is no unfinished group, since each call starts where a group does."""

    def update_compressed_states(self, keys: Tensor, *_: Any, **__: Any) -> Tensor:
        path_keys = torch.cat([*self._keys, keys], dim=1)
        self._keys = [path_keys]
        return path_keys


@torch.no_grad()
def chosen_depths(
    indexer: Callable[..., Tensor], tree: Tree, context: ContextGroup, group_size: int, **inputs: Any
) -> Tensor:
    """[1, N, K]. An ancestor is named by its depth, and -1 fills a row that has too few.

    Every rank of the context group makes all the choices, since it attends for every token.
    """
    own_tokens = {name: inputs[name] for name in _PER_TOKEN_INPUTS if inputs.get(name) is not None}
    all_tokens = _on_each(partial(context.all_tokens, tokens=len(tree)), own_tokens)
    device = inputs["hidden_states"].device
    cache = _PathCache()
    chosen = []
    for node in tree.nodes(_QUERIES_PER_CALL):
        whole_groups = node.depth // group_size
        cache.go_back_to(whole_groups)
        rows = torch.as_tensor(node.path[whole_groups * group_size :], device=device)
        given = _on_each(partial(torch.index_select, dim=1, index=rows), all_tokens)
        token_counts = torch.arange(len(node.path) + 1, device=device)[None]  # An indexer's mask, with no padding.
        chosen.append(indexer(**given, attention_mask=token_counts, cache=cache)[:, -len(node) :])
    return torch.cat(chosen, dim=1)


def _on_each(change: Callable[[Tensor], Tensor], inputs: dict[str, Any]) -> dict[str, Any]:
    """An input is a tensor [1, tokens, ...], or a tuple of them."""
    return {
        name: tuple(map(change, value)) if isinstance(value, tuple) else change(value) for name, value in inputs.items()
    }
