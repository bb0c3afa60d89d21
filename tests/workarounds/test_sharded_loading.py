"""Transformers still picks the device of a sharded model for itself, from the two things that we override."""

import os

import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

from rwx_lightning.workarounds.sharded_loading import loading_shards_onto
from tests.workarounds.fake_ranks import first_of_two_ranks


def test_transformers_takes_the_overridden_device_and_ignores_its_own_argument(model_folder, monkeypatch):
    def stop_at_device(index):
        raise RuntimeError(f"GPU {index} was chosen")

    # Which of these Transformers calls depends on its version.
    monkeypatch.setattr(torch.cuda, "set_device", stop_at_device)
    monkeypatch.setattr(torch.accelerator, "set_device_index", stop_at_device)
    layout = DistributedConfig(fsdp_size=2)
    with (
        first_of_two_ranks(),
        loading_shards_onto(torch.device("cuda", 3)),
        pytest.raises(RuntimeError, match="GPU 3 was chosen"),
    ):
        AutoModelForCausalLM.from_pretrained(model_folder, distributed_config=layout, device_map="cpu")


@pytest.mark.parametrize("local_rank", [None, "1"])
def test_the_overrides_end_with_the_block(monkeypatch, local_rank):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    get_accelerator = torch._C._get_accelerator
    with loading_shards_onto(torch.device("cpu")):
        assert os.environ["LOCAL_RANK"] == "0"
    assert os.environ.get("LOCAL_RANK") == local_rank
    assert torch._C._get_accelerator is get_accelerator
