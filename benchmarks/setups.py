"""What is measured: the models, and the suites of cases for a quick profile, a CPU and a GPU."""

from dataclasses import dataclass, replace

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

SHAPES = {
    "SmolLM2-135M": ("llama", 49_152, 576, 1536, 30, 9, 3, 64, True),
    "Qwen3-0.6B": ("qwen3", 151_936, 1024, 3072, 28, 16, 8, 128, True),
    "Qwen3-8B": ("qwen3", 151_936, 4096, 12_288, 36, 32, 8, 128, False),
}
_SHAPE_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "tie_word_embeddings",
)
LORA_RANK = 16
LONGEST = 131_072  # No session is cut, and no step of 16 sessions is split at this budget.


@dataclass(frozen=True)
class Case:
    """One optimizer step, taken by each contender in a process of its own."""

    workload: str
    contenders: tuple[str, ...]
    sessions: int = 16
    shape: str = "SmolLM2-135M"
    layers: int = 3
    device: str = "cpu"
    checkpointing: bool = False
    max_tokens: int = LONGEST

    @property
    def bf16(self) -> bool:
        return self.device == "cuda"


_PAIR = ("ours", "A")
_UNPACKED = (*_PAIR, "sft", "sdft")
_ALL = (*_UNPACKED, "sft_packed")
_GPU = Case("retail", (*_PAIR, "default"), shape="Qwen3-8B", layers=36, device="cuda", checkpointing=True)

SUITES = {
    "quick": {"airline": Case("airline", _ALL, sessions=2, layers=2)},
    "cpu": {
        "retail": Case("retail", _UNPACKED),  # No two of its sessions fit in one packed row.
        "airline": Case("airline", _ALL),
        "short": Case("unrelated_200", _PAIR),
        "long": Case("unrelated_16000", _PAIR, sessions=1, checkpointing=True, max_tokens=16_384),
        "personal": Case("retail_personal", _PAIR, sessions=4),
        "reasoning": Case("retail_reasoning", _PAIR, sessions=2),
        "budget_32768": Case("retail", ("ours",), max_tokens=32_768),
        "budget_16384": Case("retail", ("ours",), max_tokens=16_384),
    },
    "gpu": {
        "retail_0.6B": replace(_GPU, shape="Qwen3-0.6B", layers=28, contenders=(*_UNPACKED, "default")),
        "retail_8B": _GPU,
        "100k_8B": replace(_GPU, workload="unrelated_100000", sessions=1, contenders=("ours",)),
    },
}


def build_model(case: Case) -> PeftModel:
    """Random weights, the same in every process, with LoRA on all linear layers."""
    model_type, *sizes = SHAPES[case.shape]
    shape = dict(zip(_SHAPE_KEYS, sizes, strict=True)) | {"num_hidden_layers": case.layers}
    torch.manual_seed(0)
    with torch.device(case.device):
        config = AutoConfig.for_model(model_type, max_position_embeddings=LONGEST, **shape)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if case.bf16 else torch.float32)
    if case.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model.disable_input_require_grads()
    lora = LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    return get_peft_model(model, lora).train()
