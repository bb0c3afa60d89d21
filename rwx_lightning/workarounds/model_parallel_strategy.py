"""Size the mesh of Lightning's `ModelParallelStrategy` once the number of ranks is known."""

from lightning.pytorch.strategies import ModelParallelStrategy


def set_data_parallel_size(strategy: ModelParallelStrategy, size: int) -> None:
    """Call this before `setup_environment`.

    Only the constructor takes the size, and it runs before the Trainer has counted the devices. Its "auto" means the
    number of nodes, not the number of ranks.
    """
    strategy._data_parallel_size = size
