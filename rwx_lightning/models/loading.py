"""Load the model that a run trains: whole, in 4 bits, sharded or as an empty frame."""

import gc
import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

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
from rwx_lightning.models import families
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.training import PeftSettings
from rwx_lightning.workarounds.sharded_loading import loading_shards_onto


def quiet_transformers() -> None:
    transformers.logging.disable_progress_bar()


def located(name: str) -> str:
    """A hub id as it is, or a folder's absolute path, because the adapter and the checkpoints record it."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder.resolve())
    return name


def model_of(name: str) -> str:
    """Like `located`, but a run's folder stands for the model in it."""
    name = located(name)
    trained_model = RunFolder(Path(name)).model
    if trained_model.is_dir():
        return str(trained_model)
    return name


def load_config_and_tokenizer(name: str) -> tuple[Any, Any]:
    if Path(name, "adapter_config.json").exists() and not Path(name, "config.json").exists():
        raise InputError(f"model.name: {name} is an adapter; name its base, and set peft.start_from to this folder.")
    with _blaming_model_name(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return config, tokenizer


def check_quantisation(config: Any, peft: PeftSettings) -> None:
    """Refuse a quantised checkpoint, unless it is in bitsandbytes' 4 bits and the run is QLoRA."""
    quantisation = getattr(config, "quantization_config", None)
    if not quantisation:
        return
    problem = f"model.name: the checkpoint is quantised ({quantisation.get('quant_method')})"
    if not quantisation.get("load_in_4bit"):
        raise InputError(f"{problem}; name an unquantised checkpoint, for peft=qlora too.")
    if peft.name != "qlora":
        raise InputError(f"{problem}; set peft=qlora.")


def load(name: str, dtype: torch.dtype, **options: Any) -> Any:
    """`options` are for `from_pretrained`."""
    with _blaming_model_name(name):
        model, report = _model_class(name).from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
        )
        if report["missing_keys"]:  # Transformers would fill them at random, and only warn.
            raise ValueError(f"it has no weights for {min(report['missing_keys'])}")
    return model


def load_in_4_bits(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    with blaming("peft", "pip install bitsandbytes"):
        import bitsandbytes  # noqa: F401
    device_map = {"": device}
    is_already_quantised = hasattr(AutoConfig.from_pretrained(name), "quantization_config")
    if is_already_quantised:
        return load(name, dtype, device_map=device_map)
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    return load(name, dtype, device_map=device_map, quantization_config=nf4)


def frame(name: str, dtype: torch.dtype = torch.float32) -> Any:
    """The model with weights that take no memory. They are not on `meta`, where PEFT would put the adapter too."""
    with _blaming_model_name(name), torch.random.fork_rng(devices=[]), torch.device("meta"):
        model = _model_class(name).from_config(AutoConfig.from_pretrained(name), dtype=dtype)
    for weight in model.parameters():
        placeholder = nn.Parameter(sharding.hollow_like(weight), weight.requires_grad)
        torch.utils.swap_tensors(weight, placeholder)  # Swapping in place keeps tied weights tied.
    model.name_or_path = name
    return model


def load_sharded(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    """A frame whose weights `sharding.shard` will fill. Until then, each rank holds only its part of each weight.

    Transformers reads those parts. The model that it shards is then dropped, since that leaves no room for an adapter,
    nor for a loss that needs the whole head.
    """
    model = frame(name, dtype)
    layout = _reading_layout(model, distributed.get_world_size())  # Transformers requires it to span every process.
    with loading_shards_onto(device):
        stored = load(name, dtype, distributed_config=layout)

    for weight_name, weight in model.named_parameters():
        sharding.defer(weight, stored.get_parameter(weight_name).detach())
    for buffer_name, buffer in stored.named_buffers(remove_duplicate=False):
        module_name, _, attribute = buffer_name.rpartition(".")
        setattr(model.get_submodule(module_name), attribute, buffer)

    # Transformers' FSDP groups refer to one another, and would keep the shards alive after the move.
    del stored
    gc.collect()
    return model


def _reading_layout(model: Any, ranks: int) -> DistributedConfig:
    """Spread the weights over the largest equal groups of ranks in which every rank gets an expert.

    Transformers fails on a rank that gets none. It would deal 4 experts to 3 ranks as 2, 2 and 0.
    """
    expert_counts = {
        len(weight) for name, weight in model.named_parameters() if families.is_stacked_by_expert(name, weight)
    }

    def last_rank_gets_an_expert(experts: int, group_size: int) -> bool:
        experts_per_rank = math.ceil(experts / group_size)
        return experts_per_rank * (group_size - 1) < experts

    group_sizes = [size for size in range(1, ranks + 1) if ranks % size == 0]
    for experts in expert_counts:
        group_sizes = [size for size in group_sizes if last_rank_gets_an_expert(experts, size)]
    group_size = max(group_sizes)
    if group_size == ranks:
        return DistributedConfig(fsdp_size=ranks)
    return DistributedConfig(fsdp_size=group_size, dp_replicate_size=ranks // group_size)


def _model_class(name: str) -> Any:
    """A checkpoint with a vision tower keeps it. Otherwise its adapter's names would not be those vLLM looks for."""
    if families.has_vision_tower(AutoConfig.from_pretrained(name)):
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _blaming_model_name(name: str) -> AbstractContextManager[None]:
    return blaming(f"model.name: cannot load {name!r}", "name a causal language model's hub id or folder")
