"""What is measured: the models, and the suites of cases for a quick profile, a CPU and a GPU."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM

from rwx_lightning.models.adapters import adapted
from rwx_lightning.settings.training import PeftSettings

_QWEN3 = {"model_type": "qwen3", "vocab_size": 151_936, "num_key_value_heads": 8, "head_dim": 128}
SHAPES: dict[str, dict[str, Any]] = {
    "SmolLM2-135M": {"model_type": "llama", "vocab_size": 49_152, "hidden_size": 576, "intermediate_size": 1536}
    | {"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64, "tie_word_embeddings": True},
    "Qwen3-0.6B": _QWEN3
    | {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "tie_word_embeddings": True},
    "Qwen3-8B": _QWEN3 | {"hidden_size": 4096, "intermediate_size": 12_288, "num_attention_heads": 32},
    # These two have their family's layers, head sizes and top-k, at a width that a CPU can take.
    "narrow Qwen3.5": {"model_type": "qwen3_5_text", "vocab_size": 49_216, "hidden_size": 256, "intermediate_size": 896}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256}
    | {"linear_num_key_heads": 4, "linear_num_value_heads": 4},
    "narrow GLM-5": {"model_type": "glm_moe_dsa", "vocab_size": 49_216, "hidden_size": 192, "intermediate_size": 384}
    | {"num_attention_heads": 1, "num_key_value_heads": 1, "q_lora_rank": 64, "kv_lora_rank": 32, "index_n_heads": 4}
    | {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "first_k_dense_replace": 1},
}
# The layers of these two, with a head that a CPU can take.
SHAPES |= {f"{name}, small vocabulary": SHAPES[name] | {"vocab_size": 49_216} for name in ("Qwen3-0.6B", "Qwen3-8B")}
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
    template: str = "qwen2_5"  # One of TRL's.
    is_default_recipe: bool = False  # A frozen teacher on faulty spans. Otherwise it is a live one on whole turns.
    ranks: int = 1  # They split each micro-batch.

    @property
    def bf16(self) -> bool:
        return self.device == "cuda"


_PAIR = ("ours", "A")
_UNPACKED = (*_PAIR, "sft", "sdft")
_ALL = (*_UNPACKED, "sft_packed")
_AS_USERS_TRAIN = Case("retail", _PAIR, layers=12, checkpointing=True, max_tokens=32_768, is_default_recipe=True)
_FORKING = replace(_AS_USERS_TRAIN, contenders=(*_PAIR, "plain_sft"), layers=4)
_GPU = replace(_AS_USERS_TRAIN, shape="Qwen3-8B", layers=36, device="cuda")

SUITES = {
    "quick": {"airline": Case("airline", _ALL, sessions=2, layers=2)},
    "cpu": {
        "retail": Case("retail", _UNPACKED),  # No two of its sessions fit in one packed row.
        "airline": Case("airline", _ALL),
        "short": Case("unrelated_200", _PAIR),
        "long": Case("unrelated_16000", _PAIR, sessions=1, checkpointing=True, max_tokens=16_384),
        "personal": Case("retail_personal", _PAIR, sessions=4),
        "reasoning": Case("retail_reasoning", _PAIR, sessions=2, template="qwen3"),
        "retail_12_layers": _AS_USERS_TRAIN,
        "airline_12_layers": replace(_AS_USERS_TRAIN, workload="airline", sessions=8),
        "qwen3_5": replace(_FORKING, shape="narrow Qwen3.5", template="qwen3_5_think", sessions=4),
        "glm5": replace(_FORKING, shape="narrow GLM-5", template="glm5_2", sessions=1),
        "memory": replace(_AS_USERS_TRAIN, workload="unrelated_8000", sessions=1, max_tokens=8192),
        "budget_32768": Case("retail", ("ours",), max_tokens=32_768),
        "budget_16384": Case("retail", ("ours",), max_tokens=16_384),
    },
    "gpu": {
        "retail_0.6B": replace(_GPU, shape="Qwen3-0.6B", layers=28, contenders=_UNPACKED),
        "retail_8B": _GPU,
    },
}


def build_model(case: Case) -> PeftModel:
    """Random weights, the same in every process, with LoRA as `train` adds it."""
    shape = SHAPES[case.shape] | {"num_hidden_layers": case.layers}
    torch.manual_seed(0)
    with torch.device(case.device):
        config = AutoConfig.for_model(max_position_embeddings=LONGEST, **shape)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if case.bf16 else torch.float32)
    if case.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model.disable_input_require_grads()
    lora = PeftSettings(name="lora", r=LORA_RANK, alpha=2 * LORA_RANK, default_lr=0)
    return adapted(model, lora).train()
