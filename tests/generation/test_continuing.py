"""Greedy writing over prefix trees gives what Transformers' `generate` does."""

import numpy as np
import pytest
import torch

from rwx_lightning.generation import continuing
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.models.backbone import Backbone
from tests.samples import tiny_model


@pytest.mark.parametrize(
    "model_type", ["llama", "mistral", "gemma2", "gpt_oss", "cohere", "gpt2", "glm_moe_dsa", "qwen3_5_text"]
)
@pytest.mark.parametrize("max_tokens", [1, 70, 10**6])
def test_continuing_writes_what_generate_does(device, model_type, max_tokens):
    model, draw = tiny_model(model_type).to(device), np.random.default_rng(0)
    shared = draw.integers(500, size=50, dtype=np.int32)
    prompts = [np.concatenate([shared[:cut], draw.integers(500, size=3, dtype=np.int32)]) for cut in (0, 20, 50, 50)]
    prompts += [shared[:30], prompts[1]]
    expected = [
        model.generate(torch.tensor([prompt.tolist()], device=device), max_new_tokens=7, do_sample=False)[
            0, -7:
        ].tolist()
        for prompt in prompts
    ]
    stop = expected[1][2]
    drafts = [Draft(prompt, {stop}, 7) for prompt in prompts]
    continuing.write(Backbone(model), drafts, max_tokens, lambda work: work())
    assert [draft.written for draft in drafts] == [
        tokens[: tokens.index(stop) + 1] if stop in tokens else tokens for tokens in expected
    ]
