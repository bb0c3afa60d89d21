"""Each model is trained exactly, on trees or on rows, or is refused before the first step."""

import pytest
import torch
from peft import PromptTuningConfig, get_peft_model

from rwx_lightning import InputError
from rwx_lightning.learning import backbone
from tests.harness import assert_exact, fit
from tests.samples import fixed_sessions, random_sessions, tiny_model, tiny_tokenizer, write

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
ON_TREES = {
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": None},
    "qwen2": {},
    "qwen3": {},
    "qwen3_moe": {"num_experts": 4, "output_router_logits": True, **EXPERTS},
    "glm4_moe": {"n_routed_experts": 4, "first_k_dense_replace": 1, **EXPERTS},
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.1, "head_dim": ...},
    "smollm3": {"no_rope_layer_interval": 2},
}
ON_ROWS = {
    "mistral": {"sliding_window": 40},
    "qwen2": {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    "gemma2": {"sliding_window": 8, "final_logit_softcapping": 2.0},
    "gemma3_text": {"sliding_window": 8},
    "cohere": {"logit_scale": 0.25},
    "gpt2": {"head_dim": ...},
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
}


def exact(model, folder, **options):
    return assert_exact(model, tiny_tokenizer("qwen3"), random_sessions(5, 5), folder, **options)[1]


def refusal(model, folder, **trainer):
    with pytest.raises(InputError) as error:
        fit(model, tiny_tokenizer(), write(folder, fixed_sessions()), trainer=trainer)
    return str(error.value)


def test_every_listed_type_is_tested():
    assert set(ON_TREES) == backbone.TREE_MODEL_TYPES


@pytest.mark.parametrize("model_type", ON_TREES)
def test_trees(tmp_path, device, model_type):
    module = exact(tiny_model(model_type, **ON_TREES[model_type]), tmp_path, trainer={"accelerator": device})
    assert module.backbone.takes_trees


@pytest.mark.parametrize("model_type", ON_ROWS)
def test_rows(tmp_path, model_type):
    module = exact(tiny_model(model_type, **ON_ROWS[model_type]), tmp_path, data={"max_tokens": 200})
    assert not module.backbone.takes_trees


def test_the_probe_catches_tokens_that_meet_outside_attention(tmp_path):
    def mix_with_previous_token(module, args, output):
        return output + torch.nn.functional.pad(output, (0, 0, 1, -1))

    model = tiny_model()
    model.model.layers[0].mlp.register_forward_hook(mix_with_previous_token)
    assert "trial tree failed" in exact(model, tmp_path).backbone.why_rows


def test_an_unknown_cap_on_logits_is_refused(tmp_path):
    def cap(module, args, output):
        output.logits = 30 * torch.tanh(output.logits / 30)

    model = tiny_model(initializer_range=0.001)  # Its own logits are far too small to feel the cap.
    model.register_forward_hook(cap)
    assert "changes its logits" in refusal(model, tmp_path)


def test_a_model_that_sees_the_future_is_refused(tmp_path):
    assert refusal(tiny_model("bert"), tmp_path).startswith("model.name")


def test_positions_that_depend_on_the_batch_are_refused(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "factor": 64.0}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64, **factors}
    assert refusal(tiny_model(rope_parameters=rope), tmp_path).startswith("data.max_length")


def test_virtual_tokens_are_refused(tmp_path):
    model = get_peft_model(tiny_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    assert refusal(model, tmp_path).startswith("peft")


def test_a_tokenizer_larger_than_the_model_is_refused(tmp_path):
    assert "the model has only 300 tokens" in refusal(tiny_model(vocab_size=300), tmp_path)


def test_16_bit_weights_are_refused(tmp_path):
    assert refusal(tiny_model(), tmp_path, precision="bf16-true").startswith("trainer.precision")


def test_the_model_generates_as_usual_after_training(tmp_path):
    model = tiny_model(lora=True)
    fit(model, tiny_tokenizer(), write(tmp_path, fixed_sessions()))
    assert model.config._attn_implementation == "sdpa"
    assert model.generate(input_ids=torch.tensor([[1, 2, 3]]), max_new_tokens=2).shape == (1, 5)
