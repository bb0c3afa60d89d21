"""`+experiment=dpo`, against TRL and a plain reference."""

import copy
import math

import pytest
import torch
from transformers import TrainerCallback

from rwx_lightning import DPOModule, InputError, SessionDataModule
from rwx_lightning.dashboard import workspace
from rwx_lightning.logs.reader import Reader
from rwx_lightning.models.frozen import trained_weights
from tests.commands import refusal, rows, weights
from tests.harness import LR, assert_same_steps, prepared, quiet_trainer, turns_of
from tests.pairs import BETA, assert_exact_pairs, fit_pairs, random_pairs
from tests.samples import answer, session, tiny_model, tiny_tokenizer, user, write


@pytest.mark.parametrize("lora", [False, True])
def test_loss_and_gradients_equal_trls(tmp_path, lora):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    model, tokenizer, gradients = tiny_model(lora=lora), tiny_tokenizer(), []
    # TRL would score a newline after the stop token too, which no model generates.
    tokenizer.chat_template = (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
    prompt = [user("Search the news"), answer("Which?"), user("Of this month")]
    texts = [("Use the month.", "Use the year."), ("Here it is", "No."), ("W-3", "The W-2 is there, I think.")]
    pairs = [
        {"prompt": prompt[: 1 + 2 * (n > 0)], "chosen": [answer(chosen)], "rejected": [answer(rejected)]}
        for n, (chosen, rejected) in enumerate(texts)
    ]

    class Gradients(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append({name: weight.grad.clone() for name, weight in trained_weights(model).items()})

    options = {"optim": "sgd", "learning_rate": LR / 20, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    options |= {"per_device_train_batch_size": 3, "max_steps": 3, "logging_steps": 1, "save_strategy": "no"}
    settings = DPOConfig(tmp_path, beta=BETA, bf16=False, use_cpu=True, precompute_ref_log_probs=True, **options)
    peer = DPOTrainer(
        copy.deepcopy(model),
        args=settings,
        train_dataset=Dataset.from_list(pairs),
        processing_class=tokenizer,
        callbacks=[Gradients()],
    )
    peer.train()
    losses = [row["loss"] for row in peer.state.log_history if "loss" in row]
    assert losses[2] < losses[0] - 0.01
    steps = fit_pairs(model, tokenizer, write(tmp_path, pairs), max_epochs=3)
    assert_same_steps(steps, zip(losses, gradients, strict=True))


@pytest.mark.parametrize(
    ("model_type", "lora", "data", "trainer"),
    [
        ("qwen3", False, {}, {}),
        ("llama", True, {"max_tokens": 1, "sessions_per_step": 2}, {"accumulate_grad_batches": 2}),
        ("cohere", True, {"max_tokens": 1}, {}),
    ],
)
def test_only_assistant_tokens_are_scored(tmp_path, device, model_type, lora, data, trainer):
    assert_exact_pairs(tiny_model(model_type, lora), random_pairs(5), tmp_path, data, accelerator=device, **trainer)


def test_every_spelling_of_a_pair_is_the_same_pair(tmp_path):
    hi, good, bad = user("Hi"), answer("Good."), answer("Bad.")
    spellings = [
        {"prompt": "Hi", "chosen": "Good.", "rejected": "Bad."},
        {"prompt": [hi], "chosen": [good], "rejected": [bad]},
        {"chosen": [hi, good], "rejected": [hi, bad]},
        {"prompt": "Hi", "chosen": [hi, good], "rejected": [hi, bad], "messages": [hi, good]},
        {
            "conversations": [{"from": "human", "value": "Hi"}],
            "chosen": {"from": "gpt", "value": "Good."},
            "rejected": {"from": "gpt", "value": "Bad."},
        },
        {"messages": [hi, good | {"rejected": [bad]}]},
    ]
    others = [
        {"prompt": "Hi", "chosen": "Same.", "rejected": "Same."},
        {"prompt": "Hi", "chosen": "Good.", "rejected": "Bad. " * 100},
        spellings[0] | {"opted_out": True},
        session("plain", hi, good),
        {"messages": [hi, good | {"rejected": [bad], "is_bad_turn": True}]},
    ]
    data = prepared(tmp_path, spellings + others, tokenizer := tiny_tokenizer(), pairs=True, max_length=150)
    scored = [(turn.is_rejected, tokenizer.decode(turn.targets)) for turn in turns_of(data)]
    assert scored == [(False, "Good.<|im_end|>"), (True, "Bad.<|im_end|>")] * len(spellings)
    assert list(data.report.sessions_left_out.values()) == [1] * len(others)


def test_what_surrounds_a_pair_is_kept_and_a_session_is_no_pair(tmp_path):
    system, hi, good = {"role": "system", "content": "Be brief."}, user("Hi"), answer("Good.")
    records = [
        {"history": [["Hi", "Good."]], "instruction": "Translate", "input": "ciao", "chosen": "hi", "rejected": "no"},
        {"prompt": [system, hi], "chosen": [hi, good], "rejected": [hi, answer("Bad.")]},
        {"prompt": "Hi", "completion": "Bad.", "label": 0},
        {"messages": [hi, good], "chosen": "a model", "rejected": "another", "completion": {"steps": 3}},
    ]
    assert [(one.outcome, [m.content for m in one.messages]) for _, one in Reader(write(tmp_path, records))] == [
        ("success", ["Hi", "Good.", "Translate\nciao", "hi"]),
        ("success", ["Be brief.", "Hi", "Good."]),
        ("failure", ["Hi", "Bad."]),
        (None, ["Hi", "Good."]),
    ]


def test_the_command_resumes_with_its_reference(train, tmp_path, capsys):
    path = write(tmp_path, random_pairs(10))
    options = "+experiment=dpo", f"data.path={path}", "data.sessions_per_step=3", "scheduler=constant", "optim.lr=1e-3"
    whole = train(*options, "trainer.max_steps=4", run_dir="whole")
    train(*options, "trainer.max_steps=2")
    capsys.readouterr()
    resumed = train(*options, "trainer.max_steps=4")
    assert "under the reference" not in capsys.readouterr().out
    torch.testing.assert_close(weights(resumed), weights(whole))
    assert rows(whole)[0]["train/loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert rows(whole)[-1]["train/reward_margin"] > 0.01
    assert "| Beta | 0.1 |" in (whole / "model/README.md").read_text()
    *sections, _ = workspace("team", "project", "DPO", "dpo").sections
    for panel in (panel for section in sections for panel in section.panels):
        assert set(panel.y) <= rows(whole)[-1].keys()
        assert panel.title in (whole / "curves.html").read_text()
    assert "loss.beta: the run in" in refusal(train, capsys, *options, "loss.beta=1")


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"chosen": "Good.", "rejected": "Bad."}, "sessions.jsonl:1: it needs a `prompt`"),
        ({"messages": [user("Hi"), answer("Good.", rejected=[{"role": "cat"}])]}, "sessions.jsonl:1: rejected: role"),
        (session("s", user("Hi"), answer("Good.")), "1 with no rejected turn); add a preference pair"),
    ],
)
def test_bad_pairs_are_named(train, tmp_path, capsys, record, named):
    assert named in refusal(train, capsys, "+experiment=dpo", f"data.path={write(tmp_path, [record])}")


def test_the_module_needs_pairs(tmp_path):
    data = SessionDataModule(write(tmp_path, random_pairs(2)), tiny_tokenizer())
    with pytest.raises(InputError, match="pairs=True"):
        quiet_trainer().fit(DPOModule(tiny_model()), datamodule=data)
