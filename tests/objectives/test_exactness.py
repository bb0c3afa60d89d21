"""Loss and raw gradients against the plain reference, and against TRL."""

import copy
import math

import pytest
import torch

from rwx_lightning import OPSDModule
from rwx_lightning.batching.micro_batch import micro_batch
from rwx_lightning.learning import chunks, per_token
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.lora import _lora_linear
from rwx_lightning.objectives.opsd import module as opsd
from tests import reference
from tests.commands import program
from tests.harness import POST_DATA, POST_LOSS, assert_exact, fit, prepared, quiet_trainer, relative_error
from tests.samples import (
    ROOT,
    VOCABULARY,
    answer,
    fixed_sessions,
    hinted,
    random_sessions,
    session,
    tiny_model,
    tiny_tokenizer,
    user,
    write,
)


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3"])
@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("kl_weight", [0.0, 0.7])
def test_fixed_sessions(tmp_path, device, template, lora, kl_weight):
    loss, trainer = {"kl_weight": kl_weight}, {"accelerator": device}
    model, tokenizer = tiny_model(lora=lora), tiny_tokenizer(template)
    _, module = assert_exact(model, tokenizer, fixed_sessions(), tmp_path, loss, None, trainer)
    assert module.backbone.takes_trees


@pytest.mark.parametrize("seed", range(12))
def test_random_sessions(tmp_path, device, seed):
    model = tiny_model(lora=seed % 2 == 0, tie_word_embeddings=seed % 3 == 0, attention_dropout=0.5)
    data = {"max_tokens": [1, 150, 10**6][seed % 3], "earlier_hints": seed % 4 < 2, "correct_reasoning": seed > 8}
    tokenizer = tiny_tokenizer("qwen3" if seed > 3 else "qwen2_5")
    loss = {"kl_weight": 2.0, "teacher": "live" if seed % 5 in (1, 3) else "frozen"}
    assert_exact(model, tokenizer, random_sessions(seed), tmp_path, loss, data, {"accelerator": device})


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize(("loss", "data"), [({}, {}), (POST_LOSS, POST_DATA), ({}, {"focus": "turn"})])
def test_each_recipe_over_two_epochs(tmp_path, device, lora, loss, data):
    trainer = {"accelerator": device, "max_epochs": 2}
    model, sessions = tiny_model(lora=lora), random_sessions(7)
    steps, _ = assert_exact(model, tiny_tokenizer("qwen3"), sessions, tmp_path, loss, data, trainer)
    shares = [metrics["train/gate_share"] for metrics in steps.metrics if metrics["train/mistakes"]]
    assert set(shares) == {1} if loss else min(shares) < max(shares)


@pytest.mark.parametrize(("room", "is_stored"), [(2**30, True), (100, False)])
def test_a_frozen_teacher_reads_each_turn_once_if_its_states_fit(tmp_path, monkeypatch, room, is_stored):
    monkeypatch.setattr(opsd, "MAX_STORED_BYTES", room)
    model, passes = tiny_model(lora=["q_proj", "lm_head"]), []
    data, trainer = {"sessions_per_step": 9}, {"max_epochs": 3}
    states = Backbone.states

    def counted(backbone, tree, *arguments, **options):
        if not torch.is_grad_enabled() and tree and len(tree) > 100:  # The start-up probe's are smaller.
            passes.append(len(tree))
        return states(backbone, tree, *arguments, **options)

    monkeypatch.setattr(Backbone, "states", counted)
    assert_exact(model, tiny_tokenizer(), fixed_sessions(), tmp_path, None, data, trainer)
    assert len(passes) == (1 if is_stored else 3)


@pytest.mark.parametrize("divergence", ["reverse", "jsd"])
def test_other_divergences(tmp_path, device, divergence):
    loss, trainer = {"divergence": divergence}, {"accelerator": device}
    assert_exact(tiny_model(), tiny_tokenizer(), random_sessions(7), tmp_path, loss, None, trainer)


@pytest.mark.parametrize(("divergence", "beta"), [("forward", 0.0), ("reverse", 1.0), ("jsd", 0.5)])
def test_divergences_equal_trls(divergence, beta):
    from trl.trainer.distillation_trainer import _chunked_divergence_loss

    torch.manual_seed(0)
    head, teacher, student = torch.randn(50, 8), torch.randn(6, 8), torch.randn(6, 8, requires_grad=True)
    ours = per_token.DIVERGENCES[divergence](*((states @ head.T).log_softmax(-1) for states in (teacher, student)))
    theirs = _chunked_divergence_loss(student[None], teacher[None], head, head, torch.ones(1, 6), beta, 1)[0]
    torch.testing.assert_close(ours.sum(), theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, student) for loss in (ours.sum(), theirs)))


def test_editing_an_objective_changes_the_update(tmp_path, monkeypatch):
    path = write(tmp_path, fixed_sessions())
    tripled, _ = fit(tiny_model(), tiny_tokenizer(), path, {"kl_weight": 3.0})
    monkeypatch.setitem(per_token.DIVERGENCES, "forward", lambda *both: 3 * per_token.forward_kl(*both))
    edited, _ = fit(tiny_model(), tiny_tokenizer(), path)
    torch.testing.assert_close(edited.gradients, tripled.gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("earlier_hints", [True, False])
@pytest.mark.parametrize("max_tokens", [1, 700, 10**6])
def test_any_budget_with_checkpointing(tmp_path, device, earlier_hints, max_tokens):
    model = tiny_model(num_hidden_layers=3)
    model.gradient_checkpointing_enable()
    data = {"max_tokens": max_tokens, "earlier_hints": earlier_hints, "sessions_per_step": 4}
    loss = POST_LOSS if earlier_hints else None
    assert_exact(model, tiny_tokenizer("qwen3"), fixed_sessions(), tmp_path, loss, data, {"accelerator": device})


@pytest.mark.parametrize("limit", [{}, {"limit_train_batches": 5}])
def test_accumulation_with_a_short_last_window(tmp_path, limit):
    data, trainer = {"sessions_per_step": 1}, {"accumulate_grad_batches": 3} | limit
    steps, _ = assert_exact(tiny_model(), tiny_tokenizer(), fixed_sessions(), tmp_path, None, data, trainer)
    assert list(map(len, steps.session_ids)) == ([3, 2] if limit else [3, 3, 1])


@pytest.mark.parametrize("kl_weight", [0.0, 1.0])
def test_a_step_without_ce_divides_by_the_epochs_mean(tmp_path, kl_weight):
    loss, data = {"kl_weight": kl_weight}, {"sessions_per_step": 1}
    steps, _ = assert_exact(tiny_model(), tiny_tokenizer(), fixed_sessions(), tmp_path, loss, data)
    assert 0 in [metrics["train/ce_tokens"] for metrics in steps.metrics]


def test_kl_only_divides_by_kl_tokens(tmp_path):
    assert_exact(
        tiny_model(), tiny_tokenizer(), fixed_sessions(), tmp_path, {"imitate": False}, {"sessions_per_step": 2}
    )


@pytest.mark.parametrize("lora", [False, ["q_proj", "down_proj", "lm_head"]])
def test_a_trained_head_over_many_chunks(tmp_path, monkeypatch, lora):
    monkeypatch.setattr(chunks, "_CPU_CHUNK", 7 * VOCABULARY)
    assert_exact(tiny_model(lora=lora), tiny_tokenizer(), fixed_sessions(), tmp_path)


@pytest.mark.parametrize("teacher", [{"teacher": "frozen"}, {"teacher": "ema", "ema_decay": 0.6}])
@pytest.mark.parametrize(("model_type", "lora"), [("llama", True), ("llama", False), ("cohere", ["q_proj", "lm_head"])])
def test_lagging_teachers(tmp_path, device, teacher, model_type, lora):
    model, data = tiny_model(model_type, lora), {"sessions_per_step": 2, "max_tokens": 200}
    _, module = assert_exact(
        model, tiny_tokenizer(), fixed_sessions(), tmp_path, teacher, data, {"accelerator": device}
    )
    assert all("lora" in name for name in module.teacher.weights) == bool(lora)


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes(tmp_path, strategy):
    assert program(ROOT, "-m", "tests.rank_cases", tmp_path, strategy).count("all cases passed") == 2


@pytest.mark.parametrize("lora", [True, False])
def test_bf16_is_close_and_keeps_float32_weights(tmp_path, device, lora):
    model = tiny_model(lora=lora, initializer_range=0.05).bfloat16()
    plain = copy.deepcopy(model).float()
    sessions, trainer = fixed_sessions(), {"accelerator": device, "precision": "bf16-mixed"}
    steps, module = fit(model, tiny_tokenizer(), write(tmp_path, sessions), None, {"sessions_per_step": 9}, trainer)
    ((loss, gradients),) = reference.train(plain, tiny_tokenizer(), [sessions], 0)

    assert module.backbone.takes_trees
    assert steps.metrics[0]["train/loss"] == pytest.approx(loss, rel=0.01)
    assert steps.metrics[0]["train/kl"] >= 0
    assert max(relative_error(steps.gradients[0][name], gradients[name]) for name in gradients) < 0.05
    assert {weight.dtype for weight in model.parameters() if weight.requires_grad} == {torch.float32}


def test_a_hint_changes_no_student_logit(tmp_path):
    backbone, states = Backbone(tiny_model()), []
    for hint in ("Short.", "Another and much longer hint."):
        sessions = [session("s", user("Go"), answer("Bad.", **hinted(hint)), user("Again"), answer("Good."))]
        (batch,) = prepared(tmp_path, sessions, tiny_tokenizer()).train_dataloader()
        states.append(backbone.hidden_states(micro_batch(batch.segments)))
    (student, teacher), (other_student, other_teacher) = states
    assert torch.equal(backbone.head(student), backbone.head(other_student))
    assert not torch.allclose(teacher, other_teacher)
    assert student.requires_grad
    assert not teacher.requires_grad


def test_lambda_zero_equals_trl(tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer, sessions = tiny_model(), tiny_tokenizer("qwen3"), fixed_sessions()
    rows = [
        {"input_ids": context + targets, "labels": [-100] * len(context) + targets}
        for recorded in sessions
        for context, hinted_context, targets in reference.turns(recorded, tokenizer)
        if hinted_context is None
    ]
    settings = SFTConfig(
        tmp_path, per_device_train_batch_size=len(rows), max_steps=1, max_length=None, bf16=False, use_cpu=True
    )
    peer = SFTTrainer(copy.deepcopy(model), settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
    steps, _ = fit(model, tokenizer, write(tmp_path, sessions), {"kl_weight": 0.0}, {"sessions_per_step": 9})
    assert steps.metrics[0]["train/loss"] == pytest.approx(peer.train().training_loss, rel=1e-5)
    assert steps.metrics[0]["train/kl_tokens"] == 0


def test_validation_metrics_match_the_reference(tmp_path):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    mistake = answer("Use the year, then.", faulty_span="year", **hinted())
    sessions = [session(name, user("Go"), mistake, user("No"), answer("Month.")) for name in "ab"]
    data = prepared(tmp_path, sessions, tokenizer, val_fraction=0.5, focus="turn")
    (metrics,) = quiet_trainer().validate(OPSDModule(model, 0.5, gate=False), datamodule=data, verbose=False)

    ce, ce_tokens, kl, kl_tokens = reference.sums(model.eval(), tokenizer, sessions[:1], focus="turn")
    context, hinted_context, targets = next(reference.turns(sessions[0], tokenizer, focus="turn"))
    span = slice(len(tokenizer.encode("Use the")), len(tokenizer.encode("Use the year")))
    without, with_hint = (
        reference.log_probabilities(model, before, targets)[range(len(targets)), targets].detach()
        for before in (context, hinted_context)
    )
    assert metrics == pytest.approx(
        {
            "val/loss": (ce + 0.5 * kl).item() / ce_tokens,
            "val/ce": ce.item() / ce_tokens,
            "val/kl": kl.item() / kl_tokens,
            "val/ce_tokens": ce_tokens,
            "val/kl_tokens": kl_tokens,
            "val/kl_share": kl_tokens / (ce_tokens + kl_tokens),
            "val/mistakes": 1,
            "val/gate_share": 1,
            "val/mistake_logprob": without[span].sum().item(),
            "val/mistake_logprob_hinted": with_hint[span].sum().item(),
            "val/hint_effect": (with_hint - without)[span].sum().item(),
            "val/hint_stalled": float((with_hint - without)[span].sum() > math.log(0.9)),
            "val/flagged_logprob": without.mean().item(),
        },
        rel=1e-4,
    )


def test_a_small_lora_update_survives_bfloat16():
    """Added to a product that is already rounded, nearly all of it would be lost."""
    torch.manual_seed(0)
    x, weight, a, b = torch.randn(512, 64), torch.randn(64, 64), torch.randn(4, 64), 2e-4 * torch.randn(64, 4)
    x, weight, a, b = (tensor.bfloat16() for tensor in (x, weight, a, b))
    change = (_lora_linear(x, weight, None, a, b) - _lora_linear(x, weight, None, a, 0 * b)).float()
    wanted = x.float() @ (b.float() @ a.float()).T
    assert float((change * wanted).sum() / wanted.square().sum()) == pytest.approx(1, abs=0.1)
