"""Each model is trained exactly, on trees or on rows, or is refused before the first step."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from peft import PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, Gemma3Config

from rwx_lightning import InputError
from rwx_lightning.batching.tree import build_tree
from rwx_lightning.models import families, lora
from rwx_lightning.models.adapters import adapted
from rwx_lightning.models.attention import cpu
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.frozen import trained_weights
from rwx_lightning.settings.training import PeftSettings
from rwx_lightning.tokenizing.paths import Span
from rwx_lightning.workarounds.attention_implementation import attention_implementation, using_attention
from tests.harness import assert_exact, fit
from tests.samples import fixed_sessions, random_sessions, tiny_model, tiny_tokenizer, write

ON_ROWS = ["cohere", "gpt2"]


def exact(model, folder, **options):
    _, module = assert_exact(model, tiny_tokenizer("qwen3"), random_sessions(5, 5), folder, **options)
    return module


def refusal(model, folder, **trainer):
    with pytest.raises(InputError) as error:
        fit(model, tiny_tokenizer(), write(folder, fixed_sessions()), trainer=trainer)
    return str(error.value)


@pytest.mark.parametrize("model_type", sorted(families.TREE_MODEL_TYPES))
def test_trees(tmp_path, device, caplog, model_type):
    caplog.set_level("INFO", "rwx_lightning")
    changes = {"attention_bias": True} if model_type == "llama" else {}
    model = tiny_model(model_type, **changes)
    assert exact(model, tmp_path, trainer={"accelerator": device}).backbone.why_rows is None
    assert "takes prefix trees" in caplog.text


@pytest.mark.parametrize("model_type", ON_ROWS)
def test_rows(tmp_path, caplog, model_type):
    assert not exact(tiny_model(model_type), tmp_path, data={"max_tokens": 200}).backbone.takes_trees
    assert "one path per row" in caplog.text


def test_granite_takes_trees_without_experts_and_with_mamba_layers(tmp_path):
    dense = tiny_model("granitemoehybrid", lora=True, num_local_experts=0, num_experts_per_tok=0)
    assert exact(dense, tmp_path).backbone.takes_trees
    hybrid = tiny_model("granitemoehybrid", layer_types=["mamba", "attention"], mamba_d_state=8, mamba_chunk_size=32)
    assert exact(hybrid, tmp_path).backbone.takes_trees


def test_gemma2_keeps_its_cap_under_sdpa(tmp_path):
    runs = []
    for attention in ("eager", "sdpa"):
        model = tiny_model("gemma2")
        with using_attention(model.config, attention):  # The public setter refuses SDPA here in later versions.
            steps, module = fit(model, tiny_tokenizer(), write(tmp_path, fixed_sessions()))
        runs.append((steps.metrics[0]["train/loss"], module.backbone.takes_trees))
    assert runs[0] == runs[1]


def test_gemma3_with_its_vision_tower(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=tiny_model("gemma3_text").config.to_dict(), vision_config=vision)
    model = adapted(AutoModelForCausalLM.from_config(config), PeftSettings(name="lora", default_lr=0))
    assert not any("vision" in name and "lora" in name for name in model.state_dict())
    module = exact(AutoModelForCausalLM.from_config(config), tmp_path)
    assert module.backbone.takes_trees
    assert not any("vision" in name for name in trained_weights(module.model))


@pytest.mark.parametrize("model_type", ["qwen3_moe", "glm4_moe", "gpt_oss", "glm_moe_dsa"])
def test_lora_leaves_routers_experts_and_indexers_alone(tmp_path, model_type):
    model = adapted(tiny_model(model_type), PeftSettings(name="lora", default_lr=0))
    names = {name.partition(".layers.1.")[2].partition(".lora")[0] for name in trained_weights(model)}
    assert "self_attn.o_proj" in names
    assert ("mlp.shared_experts.down_proj" in names) == model_type.startswith("glm")
    assert not {"gate", "router", "experts", "indexer"} & {part for name in names for part in name.split(".")}
    exact(model, tmp_path)

    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(tiny_model(model_type), tmp_path / "adapter", is_trainable=True)
    assert trained_weights(reloaded).keys() == trained_weights(model).keys()


def test_the_probe_catches_tokens_that_meet_outside_attention(tmp_path):
    def mix_with_previous_token(module, args, output):
        return output + torch.nn.functional.pad(output, (0, 0, 1, -1))

    model = tiny_model()
    model.model.layers[0].mlp.register_forward_hook(mix_with_previous_token)
    assert "trial tree failed" in exact(model, tmp_path).backbone.why_rows


def test_the_probe_catches_a_kernel_with_no_backward(tmp_path, monkeypatch):
    def refuse(*_):
        raise NotImplementedError("no backward on this device")

    monkeypatch.setattr(cpu, "flash_backward", refuse)
    assert "no backward on this device" in exact(tiny_model(), tmp_path).backbone.why_rows


def test_activation_checkpointing_does_not_attend_again(monkeypatch):
    model = tiny_model(num_hidden_layers=3).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    backbone = Backbone(model, max_tokens=8)
    hidden = backbone.states(build_tree([Span(np.arange(9, dtype=np.int32), 1, 9)]))
    monkeypatch.delattr(cpu, "flash_forward")
    with backbone.fitted():
        hidden.square().sum().backward()
    assert model.model.layers[0].self_attn.q_proj.weight.grad.any()


def test_activation_checkpointing_does_not_repeat_a_layers_last_product(monkeypatch):
    model = tiny_model(lora=True)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    backbone = Backbone(model.train(), max_tokens=8)
    hidden = backbone.states(build_tree([Span(np.arange(9, dtype=np.int32), 1, 9)]))
    repeated = Mock(wraps=lora._add_frozen_term)
    monkeypatch.setattr(lora, "_add_frozen_term", repeated)
    with backbone.fitted():
        hidden.square().sum().backward()
    assert repeated.call_count == 6  # Of the first layer's seven matrices. The last layer is not checkpointed.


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
    assert attention_implementation(model.config) == "sdpa"
    assert model.generate(input_ids=torch.tensor([[1, 2, 3]]), max_new_tokens=2).shape == (1, 5)
