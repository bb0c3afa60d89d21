"""Lightning still needs to be told, through a private attribute, to shard over every rank."""

import pytest
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import LightningModule
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import ModelParallelStrategy

from rwx_lightning.workarounds.model_parallel_strategy import set_data_parallel_size
from tests.workarounds.fake_ranks import first_of_two_ranks


@pytest.fixture
def strategy():
    """A strategy as a Trainer leaves it for one node with two devices."""
    strategy = ModelParallelStrategy(tensor_parallel_size=1)
    strategy.accelerator = CPUAccelerator()
    strategy.cluster_environment = LightningEnvironment()
    strategy.parallel_devices = [torch.device("cpu")] * 2
    strategy.connect(LightningModule())
    with first_of_two_ranks():
        yield strategy


def test_the_size_reaches_the_mesh(strategy):
    set_data_parallel_size(strategy, 2)
    strategy.setup_environment()
    assert strategy.device_mesh["data_parallel"].size() == 2


def test_auto_still_means_the_number_of_nodes(strategy):
    with pytest.raises(RuntimeError, match="data_parallel_size=1"):
        strategy.setup_environment()
