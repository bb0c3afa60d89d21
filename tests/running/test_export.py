"""`export`, and training on a 4-bit base."""

import json
from functools import partial

import pytest
import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
    Qwen3_5Config,
)

from rwx_lightning import export
from rwx_lightning.models import adapters, loading
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.training import PeftSettings
from rwx_lightning.tokenizing.template_choice import PACKAGED
from tests.commands import in_process, refusal, rows, weights
from tests.harness import assert_exact
from tests.samples import fixed_sessions, tiny_model, tiny_tokenizer

TOKENS = torch.arange(40)[None]
CPU = torch.device("cpu")


def save_base(folder, **shape):
    tiny_model(**shape).save_pretrained(folder)
    tiny_tokenizer("smollm2").save_pretrained(folder)
    return f"model.name={folder}"


def logits_at(run, step, base):
    """Of the checkpoint, loaded by hand."""
    model = adapters.adapted(base, PeftSettings(**RunFolder(run).read_config()["peft"]))
    state = torch.load(RunFolder(run).checkpoint(step), weights_only=True)["state_dict"]
    assert not model.load_state_dict({key[6:]: value for key, value in state.items()}, strict=False).unexpected_keys
    return model.train()(TOKENS).logits


@pytest.mark.parametrize(
    ("shape", "options", "form"),
    [
        ({}, [], "merged"),
        ({}, [], "adapter"),
        ({"tie_word_embeddings": True}, ["peft=none"], "merged"),
        ({"tie_word_embeddings": True}, ["peft.target_modules=[q_proj,lm_head]"], "merged"),
        ({"model_type": "glm4_moe"}, [], "merged"),
        ({"model_type": "glm4_moe"}, [], "adapter"),
        ({"model_type": "glm_moe_dsa"}, ["peft=none"], "merged"),
    ],
)
def test_an_earlier_checkpoint_reloads_with_its_logits(train, tmp_path, shape, options, form):
    base = save_base(tmp_path / "base", **shape)
    run = train(
        base, *options, "trainer.max_steps=2", "checkpoint.every_steps=1", "optim.lr=0.01", "data.val_fraction=0"
    )
    in_process(export, "run_dir=run", "output=out/model", "checkpoint=1", f"format={form}")
    exported = AutoModelForCausalLM.from_pretrained("out/model")(TOKENS).logits
    load = partial(loading.load, "base", torch.float32)
    torch.testing.assert_close(exported, logits_at(run, 1, load()), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(exported, logits_at(run, 2, load()), atol=1e-3)
    assert (tmp_path / "out/model/adapter_config.json").exists() == (form == "adapter")


def test_settings_template_and_card_come_along(train, tmp_path):
    base = save_base(tmp_path / "base")
    config = json.loads((tmp_path / "base/config.json").read_text())
    del config["rope_parameters"]
    rope = {"rope_theta": 123456.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    (tmp_path / "base/config.json").write_text(json.dumps(config | rope))
    (tmp_path / "base/generation_config.json").write_text('{"temperature": 0.6, "eos_token_id": 7}')
    run = train(base, "trainer.max_steps=1", "loss.lambda=0.5")
    in_process(export, "run_dir=run", "output=out", "dtype=bfloat16")

    assert rope.items() <= json.loads((tmp_path / "out/config.json").read_text()).items()
    model, tokenizer = AutoModelForCausalLM.from_pretrained("out"), AutoTokenizer.from_pretrained("out")
    assert (model.dtype, model.config.rope_parameters["factor"]) == (torch.bfloat16, 2.0)
    assert tokenizer.chat_template == PACKAGED.read_text()
    generation = GenerationConfig.from_pretrained("out")
    assert (generation.temperature, generation.eos_token_id) == (0.6, [7, tokenizer.eos_token_id])
    card = (tmp_path / "out/README.md").read_text()
    for fact in ("| Lambda | 0.5 |", "| Sessions trained on | 6", f"{rows(run)[0]['val/ce']:.3f} |", "vllm serve"):
        assert fact in card
    assert str(tmp_path) not in card


def test_mistakes_are_named_and_leave_no_output(train, tmp_path, capsys):
    train(save_base(tmp_path / "base"), "trainer.max_steps=1")
    save_base(tmp_path / "base", initializer_range=0.1)
    capsys.readouterr()
    for override, named in [
        ("run_dir=base", "holds no checkpoint"),
        ("checkpoint=9", "has kept steps 1"),
        ("checkpoint=run/config.yaml", "checkpoint: cannot read"),
        ("output=base", "is not empty"),
        ("format=gguf", "format"),
        ("format=merged", "base weights differ"),
    ]:
        assert named in refusal(partial(in_process, export), capsys, "run_dir=run", "output=out", override)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "run"]


def test_qlora_is_exact_on_its_4_bit_base(tmp_path):
    save_base(tmp_path / "base", hidden_size=64, intermediate_size=64)
    base = loading.load_in_4_bits(str(tmp_path / "base"), torch.float32, CPU)
    assert base.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    for module in base.modules():
        module.support_avx512bf16_for_cpu = False  # The reference runs in eval mode.
    model = adapters.adapted(base, PeftSettings(name="qlora", default_lr=0))
    assert assert_exact(model, tiny_tokenizer(), fixed_sessions(), tmp_path)[1].backbone.takes_trees


def test_qlora_resumes_and_merges_into_the_rounded_base(train, tmp_path, capsys):
    save_base(tmp_path / "base", hidden_size=64, intermediate_size=64)
    loading.load_in_4_bits("base", torch.float32, CPU).save_pretrained("stored")
    tiny_tokenizer().save_pretrained("stored")
    assert "set peft=qlora" in refusal(train, capsys, "model.name=stored")
    for name in ("base", "stored"):
        for steps in (1, 2):
            run = train(f"model.name={name}", "peft=qlora", f"trainer.max_steps={steps}", run_dir=f"{name}_run")
        assert all("lora" in key for key in torch.load(RunFolder(run).checkpoint(2), weights_only=True)["state_dict"])
        in_process(export, f"run_dir={run}", f"output={name}_out")
        expected = logits_at(run, 2, loading.load_in_4_bits(name, torch.float32, CPU))
        exported = AutoModelForCausalLM.from_pretrained(f"{name}_out")(TOKENS).logits
        torch.testing.assert_close(exported, expected, rtol=1e-3, atol=1e-3)


def test_other_quantised_checkpoints_are_refused(train, tmp_path, capsys):
    base = save_base(tmp_path / "base", quantization_config={"quant_method": "mxfp4"})
    capsys.readouterr()
    assert "quantised (mxfp4)" in refusal(train, capsys, base, "peft=qlora")


def test_a_model_with_a_vision_tower_keeps_its_architecture(train, tmp_path):
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32}
    config = Qwen3_5Config(text_config=tiny_model("qwen3_5_text").config.to_dict(), vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained("base")
    tiny_tokenizer().save_pretrained("base")
    (tmp_path / "base/preprocessor_config.json").write_text("{}")
    run = train("model.name=base", "trainer.max_steps=1", "data.val_fraction=0", "data.sessions_per_step=2")
    assert all(".language_model." in name for name in weights(run))
    in_process(export, "run_dir=run", "output=out")
    exported = AutoModelForImageTextToText.from_pretrained("out")(TOKENS).logits
    torch.testing.assert_close(exported, logits_at(run, 1, loading.load("base", torch.float32)), rtol=1e-4, atol=1e-4)
    assert (tmp_path / "out/preprocessor_config.json").exists()


def test_a_run_starts_from_an_earlier_adapter(train, capsys):
    options = "optim=sgd", "scheduler=constant", "trainer.max_steps=1"
    first = train(*options, "optim.lr=1", run_dir="first")
    torch.testing.assert_close(
        weights(train(*options, "optim.lr=0", "seed=1", "peft.start_from=first")), weights(first)
    )
    other = partial(train, "peft.start_from=first", run_dir="other")
    assert "its lora_alpha is 32, not 8" in refusal(other, capsys, "peft.alpha=8")
    assert "only one of the two adapters" in refusal(other, capsys, "peft.target_modules=[q_proj]")
