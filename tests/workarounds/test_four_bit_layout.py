"""bitsandbytes still repacks 4-bit weights in evaluation mode, unless its flag is cleared."""

import bitsandbytes
import pytest
import torch

from rwx_lightning.workarounds.four_bit_layout import keep_four_bit_layout


@pytest.fixture
def layer(monkeypatch):
    """A 4-bit layer in evaluation mode, as on a processor with AVX-512 BF16. Repacking it raises an error."""

    def repack(*args):
        raise RuntimeError("the weight was repacked")

    monkeypatch.setattr(bitsandbytes.nn.modules, "has_avx512bf16", lambda: True)
    monkeypatch.setattr(bitsandbytes.nn.modules, "_convert_weight_packed_for_cpu", repack)
    return bitsandbytes.nn.Linear4bit(64, 64, quant_type="nf4").to("cpu").eval()


def test_a_layer_left_alone_is_repacked(layer):
    with pytest.raises(RuntimeError, match="repacked"):
        layer(torch.randn(2, 64))


def test_a_kept_layer_is_not(layer):
    keep_four_bit_layout(torch.nn.Sequential(layer))
    assert layer(torch.randn(2, 64)).shape == (2, 64)
