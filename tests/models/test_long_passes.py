"""A session beyond the token budget runs in tiles, with layers' inputs on the host, and gives the same update."""

import numpy as np
import pytest
import torch

from rwx_lightning.batching.tree import build_tree
from rwx_lightning.models import activations, token_tiles
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.tokenizing.paths import Span
from tests.harness import POST_DATA, POST_LOSS, assert_exact, fit, relative_error
from tests.samples import fixed_sessions, tiny_model, tiny_tokenizer, write


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(token_tiles, "CPU_TILE", 50)
    monkeypatch.setattr(token_tiles, "GPU_TILE", 50)


def checkpointed(*arguments, **options):
    model = tiny_model(*arguments, **options)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()
    return model.train()


@pytest.mark.parametrize(
    ("model_type", "lora"),
    [("qwen3", True), ("gemma3_text", False), ("gpt_oss", False), ("granitemoehybrid", False), ("qwen3_5_text", False)],
)
def test_the_update_is_exact(tmp_path, device, model_type, lora):
    model, data = checkpointed(model_type, lora), POST_DATA | {"max_tokens": 1}
    trainer = {"accelerator": device}
    _, module = assert_exact(model, tiny_tokenizer(), fixed_sessions()[:3], tmp_path, POST_LOSS, data, trainer)
    assert module.backbone.takes_trees


@pytest.mark.parametrize("lora", [True, False])
def test_tiles_in_bfloat16(tmp_path, device, lora):
    path, trainer = write(tmp_path, fixed_sessions()[:3]), {"accelerator": device, "precision": "bf16-mixed"}
    gradients = []
    for max_tokens in (1, 10_000):
        model = checkpointed("qwen3", lora, initializer_range=0.05).bfloat16()
        steps, _ = fit(model, tiny_tokenizer(), path, None, {"max_tokens": max_tokens}, trainer)
        gradients += steps.gradients
    tiled, whole = gradients
    assert max(relative_error(tiled[name], whole[name]) for name in whole) < 0.05


def test_an_mlp_sees_only_tiles_and_each_token_twice():
    model = checkpointed(num_hidden_layers=3)
    seen = []
    model.model.layers[1].mlp.up_proj.register_forward_hook(lambda _, inputs, output: seen.append(output.shape[1]))
    backbone = Backbone(model, max_tokens=60)
    hidden = backbone.states(build_tree([Span(np.arange(121, dtype=np.int32), 1, 121)]))
    with backbone.fitted():
        hidden.square().sum().backward()
    assert seen == [50, 50, 20] * 2


@pytest.mark.parametrize(("max_tokens", "moved"), [(120, 0), (119, 1), (60, 2), (1, 3)])
def test_only_the_inputs_beyond_the_budget_move_to_the_host(monkeypatch, max_tokens, moved):
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None)
    monkeypatch.setattr(activations, "save_on_cpu", lambda pin_memory: hooks)
    backbone = Backbone(checkpointed(num_hidden_layers=4), max_tokens=max_tokens)
    backbone.states(build_tree([Span(np.arange(121, dtype=np.int32), 1, 121)]))
    assert [tensor.shape for tensor in saved if tensor.numel()] == [(1, 120, 32)] * moved
