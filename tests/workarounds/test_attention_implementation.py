"""A config's private attribute still decides which attention function its model calls."""

import pytest
import torch
from transformers import AttentionInterface

from rwx_lightning.workarounds.attention_implementation import attention_implementation, using_attention
from tests.samples import tiny_model


def test_it_reads_what_the_public_setter_set():
    model = tiny_model()
    assert attention_implementation(model.config) == "sdpa"
    model.set_attn_implementation("eager")
    assert attention_implementation(model.config) == "eager"


def test_the_model_calls_the_other_function_only_within_the_block():
    def refuse(*args, **kwargs):
        raise RuntimeError("the other function was called")

    AttentionInterface.register("refusing", refuse)
    model = tiny_model()
    input_ids = torch.tensor([[1, 2, 3]])
    with pytest.raises(RuntimeError, match="the other function"), using_attention(model.config, "refusing"):
        model(input_ids)
    model(input_ids)


def test_there_is_still_no_public_getter():
    model = tiny_model()
    public_names = [name for name in dir(model) + dir(model.config) if not name.startswith("_")]
    assert not {"attn_implementation", "get_attn_implementation"}.intersection(public_names)
