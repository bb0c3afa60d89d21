"""Recurrent layers and sparse indexers carry state along a path, and never from one branch into another."""

import numpy as np
import pytest
import torch

from rwx_lightning.batching.tree import build_tree
from rwx_lightning.models import indexer, recurrent
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.frozen import trained_weights
from rwx_lightning.tokenizing.paths import Span
from tests.harness import POST_DATA, POST_LOSS, assert_exact, fit, relative_error
from tests.samples import VOCABULARY, fixed_sessions, tiny_model, tiny_tokenizer, write

STATEFUL = ["qwen3_5_text", "nemotron_h", "lfm2", "glm_moe_dsa", "qwen4_text", "glm5_next_text"]


def forking_spans(seed):
    """Forks one and two tokens apart, and before the first convolution is full. One path is past an indexer's top-k."""
    draw = np.random.default_rng(seed)
    paths = [draw.integers(VOCABULARY, size=70, dtype=np.int32)]
    for shared in (0, 1, 2, 37, 38, 40, 41, *draw.integers(45, size=3)):
        tail = draw.integers(VOCABULARY, size=draw.integers(2, 12), dtype=np.int32)
        long_enough = [path for path in paths if len(path) > shared]
        paths.append(np.concatenate([long_enough[draw.integers(len(long_enough))][:shared], tail]))
    return [Span(path, 1, len(path)) for path in paths]


@pytest.mark.parametrize("max_length", [None, 3])
def test_nodes_hold_each_token_once_after_its_ancestors(max_length):
    tree = build_tree(forking_spans(0))
    nodes = list(tree.nodes(max_length))
    assert np.concatenate([node.path[node.depth :] for node in nodes]).tolist() == list(range(len(tree)))
    assert max(map(len, nodes)) <= (max_length or len(tree))
    for node in nodes:
        last = node.path[-1]
        assert node.path.tolist() == [key for key in range(last + 1) if last < tree.subtree_end[key]]


@pytest.mark.parametrize(("seed", "model_type"), list(enumerate(STATEFUL)))
def test_close_forks_under_activation_checkpointing(monkeypatch, device, seed, model_type):
    monkeypatch.setattr(recurrent, "_MAX_SCAN_ON_CPU", 17)
    monkeypatch.setattr(indexer, "_QUERIES_PER_CALL", 13)
    model = tiny_model(model_type).to(device).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    spans = forking_spans(seed)
    backbone = Backbone(model, max_tokens=len(build_tree(spans)))  # There is no room to spare a layer.
    rows = [torch.as_tensor(span.path[:-1], dtype=torch.long, device=device)[None] for span in spans]
    expected = torch.cat([backbone.decoder(input_ids=row, use_cache=False).last_hidden_state[0] for row in rows])
    direction = torch.randn_like(expected)

    def gradient(hidden):
        parts = torch.autograd.grad(hidden, list(trained_weights(model).values()), direction, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    expected_gradient = gradient(expected)
    actual = backbone.states(build_tree(spans))
    with backbone.fitted():
        assert relative_error(gradient(actual), expected_gradient) < 1e-4
    assert relative_error(actual.detach(), expected.detach()) < 1e-4


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "glm_moe_dsa", "gemma4_text"])
def test_a_live_teacher_is_exact_whether_or_not_it_can_borrow(tmp_path, model_type):
    model = tiny_model(model_type, lora=["o_proj", "layers.0.mlp.up_proj"])
    _, module = assert_exact(model, tiny_tokenizer("qwen3"), fixed_sessions()[:3], tmp_path, POST_LOSS, POST_DATA)
    assert module.backbone.takes_trees
    assert module.backbone.shares_keys == (model_type == "gemma4_text")


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "glm_moe_dsa"])
def test_trees_in_bfloat16(tmp_path, device, model_type):
    losses = []
    for precision in ("32-true", "bf16-mixed"):
        trainer = {"accelerator": device, "precision": precision, "max_steps": 1}
        steps, module = fit(
            tiny_model(model_type), tiny_tokenizer(), write(tmp_path, fixed_sessions()), trainer=trainer
        )
        assert module.backbone.why_rows is None
        losses.append(steps.metrics[0]["train/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "glm_moe_dsa"])
def test_another_model_of_the_family_is_not_disturbed(model_type):
    other = tiny_model(model_type)
    tokens = torch.arange(40)[None]
    expected = other(input_ids=tokens).logits
    with Backbone(tiny_model(model_type)).fitted():
        assert torch.equal(other(input_ids=tokens).logits, expected)
