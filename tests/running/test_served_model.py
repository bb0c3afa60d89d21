"""An export is the trained model, stops where it was trained to, and comes with a command that serves it."""

import json
import shlex
import shutil
from functools import partial

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from rwx_lightning import export
from rwx_lightning import train as train_command
from rwx_lightning.models import adapters, loading, token_rows
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.example_turns import ExampleTurns
from rwx_lightning.running.exporting import checking, restoring, vllm_parsers
from rwx_lightning.settings.training import PeftSettings
from tests.commands import in_process, refusal, weights
from tests.samples import SEARCH, answer, call, result, session, tiny_model, tiny_tokenizer, tokenizer_for, user, write

TOKENIZER = tiny_tokenizer()
STOP, CALL = TOKENIZER.convert_tokens_to_ids(["<|im_end|>", "<tool_call>"])
TOKENS = torch.tensor([[*range(20), STOP, CALL, *range(20)]])
BASE_EOS = 7


def options_for(folder):
    """A bfloat16 base with tied embeddings, which has a row for `STOP` only as its unused tokens have one."""
    model = tiny_model(tie_word_embeddings=True, eos_token_id=BASE_EOS, num_hidden_layers=1)
    embedding = model.get_input_embeddings().weight.data
    embedding[STOP] = embedding[490:] = embedding[-1].clone()
    model.bfloat16().save_pretrained(folder / "base")
    tokenizer = tiny_tokenizer()
    tokenizer.eos_token = tokenizer.convert_ids_to_tokens(BASE_EOS)
    tokenizer.save_pretrained(folder / "base")
    sessions = [
        session("greets", user("Hi"), answer("Hello.")),
        session("calls", user("News?"), call('{"query": "news"}'), result("none"), answer("None."), tools=[SEARCH]),
    ]
    data = f"data.path={write(folder, sessions)}", "data.val_fraction=0", "privacy=none"
    how = "logger=none", "trainer.accelerator=cpu", "scheduler=constant", "optim.lr=0.03", "trainer.max_epochs=99"
    return f"model.name={folder / 'base'}", *data, *how


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run's folder, and a function that trains with the same options."""
    folder = tmp_path_factory.mktemp("trained")
    train = partial(in_process, train_command, *options_for(folder))
    train(f"run_dir={folder / 'run'}", "trainer.max_steps=2", "checkpoint.every_steps=1")
    return folder / "run", train


def adapter_logits(run):
    base = loading.load(str(run.with_name("base")), torch.float32)
    with adapters.ignoring_tied_layers():
        return PeftModel.from_pretrained(base, run / "model")(TOKENS).logits


def test_an_unlearned_stop_token_is_trained_and_ends_generation(trained, tmp_path, capsys):
    run, _ = trained
    in_process(export, f"run_dir={run}", f"output={tmp_path}/out")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(model(TOKENS).logits, adapter_logits(run), rtol=1e-4, atol=1e-4)

    base = loading.load(str(run.with_name("base")), torch.float32).get_input_embeddings().weight
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        assert (layer.weight != base).any(1).nonzero().flatten().tolist() == [STOP]
    for folder in (tmp_path / "out", run / "model"):
        assert GenerationConfig.from_pretrained(folder).eos_token_id == [BASE_EOS, STOP]
        assert AutoTokenizer.from_pretrained(folder).eos_token_id == STOP

    line = "--dtype bfloat16 \\\n  --enable-auto-tool-choice --tool-call-parser hermes\n"
    assert f"vllm serve THIS_FOLDER {line}" in (tmp_path / "out/README.md").read_text()
    assert f"vllm serve {tmp_path}/out {line}" in capsys.readouterr().out


def test_trained_rows_are_resumed_and_started_from(trained, tmp_path):
    run, train = trained
    resumed = RunFolder(shutil.copytree(run, tmp_path / "resumed"))
    resumed.checkpoint(2).unlink()
    train(f"run_dir={resumed.path}", "trainer.max_steps=2")
    torch.testing.assert_close(weights(resumed.path), weights(run))

    def started_from(source, rows):
        base = loading.load(str(run.with_name("base")), torch.float32)
        model = adapters.adapted(base, PeftSettings(name="lora", default_lr=0), rows)
        adapters.EarlierAdapter(source).copy_into(model)
        return model

    assert adapters.EarlierAdapter(run).trained_rows == [STOP]
    torch.testing.assert_close(started_from(run, [STOP, CALL])(TOKENS).logits, adapter_logits(run))


def test_a_run_that_began_without_trained_rows_goes_on_without_them(trained, tmp_path, monkeypatch):
    _, train = trained
    run = RunFolder(tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(token_rows, "untrained", lambda *_: [])
        train(f"run_dir={run.path}", "trainer.max_steps=1")
    checkpoint = torch.load(run.checkpoint(1), weights_only=True)
    del checkpoint["run"]["trained_rows"]
    torch.save(checkpoint, run.checkpoint(1))
    train(f"run_dir={run.path}", "trainer.max_steps=2")
    assert not any("lm_head" in name for name in weights(run.path))

    train(f"run_dir={tmp_path}/next", "trainer.max_steps=1", f"peft.start_from={run.path}")
    assert adapters.EarlierAdapter(tmp_path / "next").trained_rows == [STOP]


@pytest.mark.parametrize("targets", [["q_proj", "embed_tokens"], r".*\.(q_proj|embed_tokens)"])
@pytest.mark.parametrize("rows", [[], [STOP]])
def test_an_adapter_on_a_tied_embedding_merges_into_the_embedding_alone(targets, rows):
    peft = PeftSettings(name="lora", default_lr=0, target_modules=targets)
    model = adapters.adapted(tiny_model(tie_word_embeddings=True), peft, rows)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    assert list(model.active_peft_config.rank_pattern) == ["lm_head"] * len(rows)
    expected = model(TOKENS).logits
    torch.testing.assert_close(restoring.merged(model)(TOKENS).logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wrong_merge_is_refused(trained, tmp_path, monkeypatch, capsys, dtype):
    monkeypatch.setattr(restoring, "_untie_adapted_layers", lambda model: None)
    options = f"run_dir={trained[0]}", f"output={tmp_path}/out", f"dtype={dtype}"
    assert "its logits are off" in refusal(partial(in_process, export), capsys, *options)
    assert not any(tmp_path.iterdir())


def test_saved_weights_that_differ_are_refused(trained, tmp_path):
    run, _ = trained
    source = restoring.Trained(RunFolder(run).checkpoint(2))
    folder = shutil.copytree(run / "model", tmp_path / "adapter")
    check = partial(checking.require_same_adapter, folder, source.adapter(), source.base, torch.float32)
    saved = load_file(run / "model/adapter_model.safetensors")
    save_file(saved | {min(saved): saved[min(saved)] * 2}, folder / "adapter_model.safetensors")
    with pytest.raises(ValueError, match=r"its \S+lm_head.lora_A\S+ differs"):
        check()
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": 8}))
    with pytest.raises(ValueError, match="at another scale"):
        check()
    with pytest.raises(ValueError, match=r"its lm_head\.weight differs"):
        checking.require_same_model(run.with_name("base"), {"lm_head.weight": torch.ones(512, 32)}, torch.float32)


def test_an_update_that_bfloat16_would_lose_is_served_in_float32(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained[0], tmp_path / "run"))
    checkpoint = torch.load(run.checkpoint(2), weights_only=True)
    checkpoint["state_dict"] = {name: weight / 1000 for name, weight in checkpoint["state_dict"].items()}
    variables = {"greeting": "it's $(date)"}
    checkpoint["run"]["config"]["model"]["template_kwargs"] = variables
    torch.save(checkpoint, run.checkpoint(2))
    in_process(export, f"run_dir={run.path}", f"output={tmp_path}/out")
    command = (tmp_path / "out/README.md").read_text().partition("```bash")[2].partition("```")[0]
    arguments = shlex.split(command.replace("\\\n", ""))
    assert arguments[3:5] == ["--dtype", "float32"]
    assert arguments[-2:] == ["--default-chat-template-kwargs", json.dumps(variables)]


def test_half_an_update_counts_as_half_lost():
    base, update = torch.randn(2, 5, 50, generator=torch.Generator().manual_seed(0))
    assert checking.share_of_update_lost(base + update / 200, base + update / 100, base) == pytest.approx(0.5, abs=0.01)
    assert checking.share_of_update_lost(base, base, base) == 0


@pytest.mark.parametrize(
    ("template", "variables", "parsers", "stops"),
    [
        ("qwen3", {}, ("hermes", "qwen3"), ["<|im_end|>"]),
        ("qwen3", {"enable_thinking": False}, ("hermes", None), ["<|im_end|>"]),
        ("qwen3_instruct_2507_v2", {}, ("hermes", None), ["<|im_end|>"]),
        ("qwen3_5_think", {}, ("qwen3_coder", "qwen3"), ["<|im_end|>"]),
        ("glm4moe", {}, ("glm45", "glm45"), ["<|user|>", "<|observation|>"]),
        ("glm5", {}, ("glm47", "glm45"), ["<|user|>", "<|observation|>"]),
        ("gptoss", {}, ("openai", "openai_gptoss"), ["<|return|>", "<|call|>"]),
        ("gemma4", {}, ("gemma4", "gemma4"), ["<turn|>", "<|tool_response>"]),
        ("llama3_1", {}, ("llama3_json", None), ["<|eot_id|>"]),
        ("phi3", {}, (None, None), ["<|end|>"]),
    ],
)
def test_parsers_and_stop_tokens_follow_from_the_template(template, variables, parsers, stops):
    tokenizer = tokenizer_for(template)
    turns = ExampleTurns(tokenizer, tokenizer.chat_template, variables)
    assert (vllm_parsers.tool_parser(turns), vllm_parsers.reasoning_parser(turns)) == parsers
    assert tokenizer.convert_ids_to_tokens(turns.stop_tokens) == stops


def test_the_last_token_of_a_marker_in_plain_text_is_no_stop_token():
    tokenizer = tiny_tokenizer("phi3")
    turns = ExampleTurns(tokenizer, tokenizer.chat_template, {})
    assert (turns.stop_tokens, turns.stop_texts) == ([], ["<|end|>"])
