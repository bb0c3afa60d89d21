"""The memory that `preview` estimates, and the layout that it names."""

import re

import pytest
from transformers import AutoConfig

from tests.commands import refusal
from tests.previewing.test_preview import figures, preview  # noqa: F401
from tests.samples import answer, session, user

LONG = [session("long", user("~" * 80_000), answer("Done."))]
# Qwen3-8B's layers and head.
SHAPE = {"hidden_size": 4096, "intermediate_size": 12_288, "num_hidden_layers": 36, "num_attention_heads": 32}
SHAPE |= {"num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151_936, "max_position_embeddings": 131_072}
WEIGHTS = 8_190_735_360


@pytest.fixture
def large(preview):  # noqa: F811
    AutoConfig.for_model("qwen3", **SHAPE).save_pretrained("unweighted")
    return lambda *overrides: preview(LONG, "data.val_fraction=0", "html=null", "privacy=none", *overrides)


def gigabytes(output, label):
    return float(figures(output, label)[0])


def test_an_adapter_fits_one_gpu_with_some_inputs_on_the_host(large):
    output = large("peft.r=1")
    assert gigabytes(output, "weights, gradients and the optimizer's state") == pytest.approx(
        2 * WEIGHTS / 1e9, abs=0.1
    )
    assert gigabytes(output, "and in host memory") == pytest.approx(22 * 80_000 * 4096 * 2 / 1e9, abs=0.1)
    assert "this run fits GPUs of 80 GB.\n" in output


def test_the_layout_that_is_named_fits_when_it_is_asked_for(large):
    output = large("peft=none", "gpu_gb=48")
    assert gigabytes(output, "weights, gradients and the optimizer's state") == pytest.approx(
        20 * WEIGHTS / 1e9, abs=0.1
    )
    layout = re.search(r"does not fit GPUs of 48 GB. The smallest layout that fits is (.*)\.", output)[1].split()
    assert any(setting.startswith("trainer.context_parallel=") for setting in layout)
    output = large("peft=none", "gpu_gb=48", *layout)
    assert "this run fits GPUs of 48 GB.\n" in output
    assert gigabytes(output, "in all") <= 0.9 * 48


def test_a_split_that_train_would_refuse_is_refused(large, capsys):
    layout = ["peft=none", "trainer=fsdp", "trainer.devices=3", "trainer.context_parallel=3"]
    assert "3 does not divide this model's 32 attention heads" in refusal(large, capsys, *layout)
