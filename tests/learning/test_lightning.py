"""Lightning's own options keep their meaning."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from rwx_lightning import InputError, NonFiniteError, OPSDModule, SessionDataModule
from rwx_lightning.learning import rehearsal
from tests.harness import LR, Steps, assert_exact, fit, quiet_trainer
from tests.samples import answer, fixed_sessions, hinted, session, tiny_model, tiny_tokenizer, user, write


def test_the_readmes_two_lines(tmp_path):
    data = SessionDataModule(write(tmp_path, fixed_sessions()), tiny_tokenizer())
    trainer = lightning.Trainer(
        max_epochs=2, default_root_dir=tmp_path, logger=CSVLogger(tmp_path), log_every_n_steps=1
    )
    trainer.fit(OPSDModule(tiny_model(), kl_weight=1.0), datamodule=data)
    header, *rows = (tmp_path / "lightning_logs/version_0/metrics.csv").read_text().splitlines()
    assert {"train/loss", "train/kl", "train/grad_norm", "perf/computation_saved"} <= set(header.split(","))
    assert len(rows) == 2


def test_clipping_acts_on_the_whole_gradient(tmp_path):
    model, path = tiny_model(), write(tmp_path, fixed_sessions())
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    trainer = {"gradient_clip_val": 0.5, "max_steps": 1}
    steps, _ = fit(model, tiny_tokenizer(), path, None, {"max_tokens": 1}, trainer)
    moved = torch.nn.utils.parameters_to_vector(model.parameters()).detach() - before
    raw = torch.cat([gradient.flatten() for gradient in steps.gradients[0].values()]).norm().item()
    assert steps.metrics[0]["train/grad_norm"] == pytest.approx(raw, rel=1e-5)
    assert raw > 1
    assert moved.norm().item() == pytest.approx(LR * 0.5, rel=1e-3)


def test_every_lambda_takes_the_same_steps(tmp_path):
    path = write(tmp_path, fixed_sessions())
    runs = [fit(tiny_model(), tiny_tokenizer(), path, {"kl_weight": weight})[0] for weight in (0.0, 2.0)]
    assert runs[0].session_ids == runs[1].session_ids
    computed = [sum(metrics["perf/computed_tokens"] for metrics in run.metrics) for run in runs]
    assert computed[0] < computed[1]


@pytest.mark.parametrize(("max_tokens", "passes"), [(1, 2), (10**6, 1)])
def test_checkpointing_recomputes_unless_the_budget_has_room(tmp_path, monkeypatch, max_tokens, passes):
    monkeypatch.setattr("rwx_lightning.learning.module.verify", lambda _: None)  # The probe takes a gradient too.
    model, calls = tiny_model(), []
    model.gradient_checkpointing_enable()
    model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(torch.is_grad_enabled()))
    fit(model, tiny_tokenizer(), write(tmp_path, fixed_sessions()[3:4]), None, {"max_tokens": max_tokens})
    assert sum(calls) == passes


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {}])
def test_resuming_from_lightnings_checkpoints(tmp_path, when):
    path = write(tmp_path, fixed_sessions())

    def run(folder, checkpoint=None):
        steps, model = Steps(), tiny_model(lora=True)
        saver = ModelCheckpoint(tmp_path / folder, "{step}", save_top_k=-1, **when)
        data = SessionDataModule(path, tiny_tokenizer(), sessions_per_step=2, val_fraction=0.3)
        trainer = quiet_trainer(callbacks=[steps, saver], max_epochs=2, enable_checkpointing=True)
        trainer.fit(OPSDModule(model, lr=0.01), datamodule=data, ckpt_path=checkpoint, weights_only=True)
        return steps.session_ids, torch.nn.utils.parameters_to_vector(model.parameters())

    ids, weights = run("whole")
    checkpoints = sorted((tmp_path / "whole").iterdir())[:-1]
    assert checkpoints
    for checkpoint in checkpoints:
        saved = torch.load(checkpoint, weights_only=True)
        assert all("lora" in name for name in saved["state_dict"])
        later_ids, later_weights = run(checkpoint.stem, checkpoint)
        assert later_ids == ids[saved["global_step"] :]
        assert torch.equal(later_weights, weights)


def test_a_non_finite_loss_names_its_sessions_and_changes_no_weight(tmp_path):
    model, tokenizer = tiny_model(lora=True), tiny_tokenizer()
    model.get_input_embeddings().weight[tokenizer.convert_tokens_to_ids("~")] = torch.nan
    sessions = [session("sound", user("Hi"), answer("Yes.")), session("poisoned", user("~"), answer("Yes."))]
    with pytest.raises(NonFiniteError, match=r"loss of step 1 is not finite, on sessions 'poisoned'\."):
        fit(model, tokenizer, write(tmp_path, sessions), None, {"max_tokens": 1})
    assert all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize(("max_tokens", "key"), [(10**6, "data.max_tokens"), (1, "data.max_length")])
def test_a_run_that_will_not_fit_fails_on_its_largest_micro_batch(tmp_path, monkeypatch, max_tokens, key):
    def small_memory(module, args):
        if args[0].shape[1] > 500:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(rehearsal, "DEVICE_TYPES", ("cpu",))
    model = tiny_model()
    model.get_input_embeddings().register_forward_pre_hook(small_memory)
    sessions = [session(f"s{n}", user("Hi " * (500 if n == 77 else 1)), answer("Yes.")) for n in range(99)]
    with pytest.raises(InputError, match=f"^{key}: .*does not fit"):
        fit(model, tiny_tokenizer(), write(tmp_path, sessions), None, {"max_tokens": max_tokens})


def test_the_rehearsal_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "DEVICE_TYPES", ("cpu",))
    assert_exact(tiny_model(), tiny_tokenizer(), fixed_sessions(), tmp_path)


def test_a_loader_without_its_data_module_is_refused(tmp_path):
    data = SessionDataModule(write(tmp_path, fixed_sessions()), tiny_tokenizer())
    with pytest.raises(InputError, match="datamodule="):
        quiet_trainer().fit(OPSDModule(tiny_model()), data.train_dataloader())


def test_an_adapter_does_not_resume_on_other_base_weights(tmp_path):
    data = SessionDataModule(write(tmp_path, fixed_sessions()), tiny_tokenizer())
    trainer = quiet_trainer()
    trainer.fit(OPSDModule(tiny_model(lora=True)), datamodule=data)
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    other = OPSDModule(tiny_model(lora=True, initializer_range=0.1))
    with pytest.raises(InputError, match="base weights differ"):
        quiet_trainer(max_epochs=2).fit(other, datamodule=data, ckpt_path=tmp_path / "saved.ckpt")


def test_data_with_nothing_to_imitate_is_refused(tmp_path):
    path = write(tmp_path, [session("s", user("Hi"), answer("No.", **hinted()), outcome="failure")])
    with pytest.raises(InputError, match=r"no turn to imitate.*kl_only"):
        fit(tiny_model(), tiny_tokenizer(), path)
    assert fit(tiny_model(), tiny_tokenizer(), path, {"imitate": False})[0].metrics[0]["train/loss"] > 0


@pytest.mark.parametrize("kl_weight", [-1, float("nan"), float("inf")])
def test_a_bad_lambda_is_refused(kl_weight):
    with pytest.raises(InputError, match="lambda"):
        OPSDModule(tiny_model(), kl_weight)
