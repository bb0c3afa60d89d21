"""The sampler writes what the model does on its own."""

import random

import numpy as np
import pytest
import torch

from rwx_lightning.generation import cached_pass, continuing, readers
from rwx_lightning.generation.drafts import Draft, next_tokens
from rwx_lightning.models.backbone import Backbone
from tests.samples import tiny_model


@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "mistral",
        "gemma2",
        "cohere",
        "gemma4_text",
        "gpt_oss",
        "deepseek_v3",
        "gpt2",
        "glm_moe_dsa",
        "qwen3_5_text",
    ],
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


@pytest.mark.parametrize("seed", range(4))
def test_drafts_that_come_and_go_are_written_as_if_alone(device, monkeypatch, seed):
    """The cache is small, so that it gives up tokens and makes drafts wait. Prompts extend earlier drafts."""
    monkeypatch.setattr(readers, "_MAX_FED_TOKENS", 16)
    monkeypatch.setattr(cached_pass, "_MAX_SCORES", 200)
    backbone = Backbone(tiny_model("qwen3").to(device))
    draw = np.random.default_rng(seed)
    sampler = continuing.Sampler(backbone, max_tokens=60)
    drafts = [Draft(np.arange(20, dtype=np.int32), (), limit=3, temperature=1, draw=random.Random(0))]
    while writing := [draft for draft in drafts if not draft.is_finished]:
        sampler.step([writing[place] for place in draw.permutation(len(writing))])
        if len(drafts) < 14:
            earlier = drafts[draw.integers(len(drafts))].tokens[: draw.integers(1, 40)]
            prompt = np.concatenate([earlier, draw.integers(3, size=draw.integers(20), dtype=np.int32)])
            drafts.append(Draft(prompt, (), draw.integers(1, 9), temperature=1, draw=random.Random(len(drafts))))

    for number, draft in enumerate(drafts):
        alone = Draft(draft.prompt, (), draft.limit, temperature=1, draw=random.Random(number))
        while not alone.is_finished:
            logits = backbone.model(torch.tensor([alone.tokens.tolist()], device=device)).logits[:, -1]
            alone.written += next_tokens(logits.detach(), [alone])
        assert draft.written == alone.written


def test_a_shared_prompt_and_an_earlier_turn_are_read_once():
    backbone = Backbone(tiny_model())
    fed = []
    backbone.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: fed.append(ids[0].numel()))
    sampler = continuing.Sampler(backbone, max_tokens=1000)
    first_turns = [Draft(np.append(np.arange(100), last).astype(np.int32), (), limit=1) for last in (1, 2, 3)]
    sampler.step(first_turns)
    sampler.step([Draft(np.append(draft.tokens, [7, 7]).astype(np.int32), (), limit=1) for draft in first_turns])
    assert fed == [100 + 3, 3 * 3]


def test_tokens_are_drawn_from_the_models_distribution():
    chances = torch.tensor([0.0, 0.8, 0.0, 0.2, 0.0])
    drafts = [Draft(np.empty(0), (), 1, temperature=2, draw=random.Random(number)) for number in range(3000)]
    drawn = torch.tensor(next_tokens(chances.log().expand(len(drafts), -1), drafts))
    assert (drawn.bincount(minlength=5) / len(drafts)).tolist() == pytest.approx([0, 2 / 3, 0, 1 / 3, 0], rel=0.08)
