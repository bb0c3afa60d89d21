"""The layers still call these functions by their global names, and pass their extra arguments on."""

import pytest
import torch

from rwx_lightning.workarounds.modelling_functions import wrapping_function
from tests.samples import tiny_model


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("lfm2", "causal_conv1d_fn"),
        ("qwen3_5_text", "torch_chunk_gated_delta_rule"),
        ("nemotron_h", "mamba2_chunk_scan"),
        ("nemotron_h", "mamba2_split_conv1d_scan_combined"),
    ],
)
def test_a_kernel_is_wrapped_only_inside_the_block(model_type, name):
    decoder = tiny_model(model_type).train().base_model
    seen = []

    def wrapper(original, *args, extra=None, **kwargs):
        seen.append(extra)
        return original(*args, **kwargs)

    with wrapping_function(decoder, name, wrapper):
        decoder(input_ids=torch.arange(5)[None], use_cache=False, extra="inside")
    decoder(input_ids=torch.arange(5)[None], use_cache=False, extra="outside")
    assert seen == ["inside"]
