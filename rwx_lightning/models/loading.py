"""Load the model that a run trains: whole, in 4 bits, sharded or as an empty frame."""

import gc
import math
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import distributed, nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
)
from transformers.distributed import DistributedConfig

from rwx_lightning.distributed import sharding
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.training import PeftSettings


def quiet_transformers() -> None:
    transformers.logging.disable_progress_bar()


def located(name: str) -> str:
    """A folder's path is made absolute, because the adapter and the checkpoints record it."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def model_of(name: str) -> str:
    """A run's folder stands for the model in it."""
    return str(folder) if (folder := RunFolder(Path(located(name))).model).is_dir() else located(name)


def _loading(name: str) -> AbstractContextManager[None]:
    return blaming(f"model.name: cannot load {name!r}", "name a causal language model's hub id or folder")


def load_config_and_tokenizer(name: str) -> tuple[Any, Any]:
    if Path(name, "adapter_config.json").exists() and not Path(name, "config.json").exists():
        raise InputError(f"model.name: {name} is an adapter; name its base, and set peft.start_from to this folder.")
    with _loading(name):
        return tuple(kind.from_pretrained(name, trust_remote_code=False) for kind in (AutoConfig, AutoTokenizer))


def check_quantisation(config: Any, peft: PeftSettings) -> None:
    stored = getattr(config, "quantization_config", None)
    if stored and not (stored.get("load_in_4bit") and peft.name == "qlora"):
        fix = "set peft=qlora" if stored.get("load_in_4bit") else "name an unquantised checkpoint, for peft=qlora too"
        raise InputError(f"model.name: the checkpoint is quantised ({stored.get('quant_method')}); {fix}.")


def _model_class(name: str) -> Any:
    """A checkpoint with a vision tower keeps it. Without, its adapter's names would not be those vLLM looks for."""
    config = AutoConfig.from_pretrained(name)
    has_tower = hasattr(config, "vision_config") and "ConditionalGeneration" in str(config.architectures)
    return AutoModelForImageTextToText if has_tower else AutoModelForCausalLM


def load(name: str, dtype: torch.dtype, **options: Any) -> Any:
    with _loading(name):
        model, loading = _model_class(name).from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
        )
        if loading["missing_keys"]:
            raise ValueError(f"it has no weights for {min(loading['missing_keys'])}")
    return model


def load_in_4_bits(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    with blaming("peft", "pip install bitsandbytes"):
        import bitsandbytes  # noqa: F401
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    is_stored_so = hasattr(AutoConfig.from_pretrained(name), "quantization_config")
    return load(name, dtype, device_map={"": device}, **{} if is_stored_so else {"quantization_config": nf4})


def frame(name: str, dtype: torch.dtype = torch.float32) -> Any:
    """The model with weights that take no memory. They are not on `meta`, where PEFT would put the adapter too."""
    with _loading(name), torch.random.fork_rng([]), torch.device("meta"):
        model = _model_class(name).from_config(AutoConfig.from_pretrained(name), dtype=dtype)
    for weight in model.parameters():
        hollow = torch.zeros((), dtype=weight.dtype).expand(weight.shape)
        torch.utils.swap_tensors(weight, nn.Parameter(hollow, weight.requires_grad))
    model.name_or_path = name
    return model


def _reading_layout(model: Any, ranks: int) -> DistributedConfig:
    """Transformers fails on a rank that gets no expert, so such ranks read in smaller groups."""
    experts = {len(weight) for name, weight in model.named_parameters() if ".experts." in name and weight.dim() == 3}
    size = max(
        size
        for size in range(1, ranks + 1)
        if ranks % size == 0 and all(math.ceil(count / size) * (size - 1) < count for count in experts)
    )
    return DistributedConfig(fsdp_size=size, **{"dp_replicate_size": ranks // size} if size < ranks else {})


def load_sharded(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    """Each rank reads only its part of each weight, which `sharding.shard` later moves into the frame.

    Transformers' own sharding leaves no room for an adapter, nor for a loss that needs the whole head.
    """
    model = frame(name, dtype)
    # Transformers takes no device here. It would pick GPU 0 for every rank under Slurm, and a GPU for a run on CPU.
    with (
        mock.patch.dict(os.environ, LOCAL_RANK=str(device.index or 0)),
        mock.patch("torch._C._get_accelerator", return_value=torch.device(device.type)),
    ):
        stored = load(name, dtype, distributed_config=_reading_layout(model, distributed.get_world_size()))
    for key, weight in model.named_parameters():
        sharding.defer(weight, stored.get_parameter(key).detach())
    for key, buffer in stored.named_buffers(remove_duplicate=False):
        owner, _, attribute = key.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer)
    # Transformers' FSDP groups refer to one another, and would keep the shards alive after the move.
    del stored
    gc.collect()
    return model
