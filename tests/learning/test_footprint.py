"""The estimate of a pass's memory, against every allocation that PyTorch's profiler sees."""

import numpy as np
import pytest
import torch

from rwx_lightning.batching.tree import build_tree
from rwx_lightning.distributed.context import ContextGroup
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.learning.footprint import Footprint, Layout, ModelSizes
from rwx_lightning.models import token_tiles
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.tokenizing.paths import Span
from tests.ranks import on_ranks
from tests.samples import VOCABULARY, tiny_model

TOKENS, TARGETS = 1024, 8
FULL_ATTENTION = {"use_sliding_window": False, "layer_types": None}


def measured_and_estimated(max_tokens, checkpoints=True, ranks=1):
    model = tiny_model("qwen3", True, hidden_size=64, intermediate_size=192, num_hidden_layers=4, **FULL_ATTENTION)
    if checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    mesh = Mesh(context=ContextGroup.among_all_ranks(ranks)) if ranks > 1 else Mesh()
    backbone = Backbone(model.train(), mesh, max_tokens)
    path = np.arange(TOKENS + 1, dtype=np.int32) % VOCABULARY
    with torch.profiler.profile(profile_memory=True) as profile:
        hidden = backbone.states(build_tree([Span(path, len(path) - TARGETS, len(path))]))
        with backbone.fitted():
            hidden.sum().backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    measured = np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()
    footprint = Footprint(ModelSizes.of(model), TOKENS, TARGETS, max_tokens, checkpoints, in_bf16=False, on_cpu=True)
    return measured, footprint.activations(Layout(devices=ranks, context_parallel=ranks))


@pytest.mark.parametrize(("max_tokens", "checkpoints"), [(1024, False), (1024, True), (3072, True), (512, True)])
def test_the_estimate_is_near_the_peak(monkeypatch, max_tokens, checkpoints):
    monkeypatch.setattr(token_tiles, "CPU_TILE", 64)
    measured, estimated = measured_and_estimated(max_tokens, checkpoints)
    assert estimated == pytest.approx(measured, rel=0.25)


def test_four_ranks_each_need_about_a_quarter():
    alone, _ = measured_and_estimated(TOKENS)
    for measured, estimated in on_ranks(4, measured_and_estimated, TOKENS, ranks=4):
        assert measured < 0.33 * alone
        assert estimated == pytest.approx(measured, rel=0.25)
