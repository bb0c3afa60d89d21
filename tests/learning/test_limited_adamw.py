"""A limited step goes AdamW's way, and stops where the gradient predicts a loss of zero."""

import copy

import pytest
import torch

from rwx_lightning import OPSDModule, SessionDataModule
from rwx_lightning.learning.limited_adamw import LimitedAdamW, norm_of_gradients
from rwx_lightning.models.frozen import trained_weights
from tests.harness import Steps, quiet_trainer
from tests.samples import fixed_sessions, tiny_model, tiny_tokenizer, write


@pytest.mark.parametrize("clip", [1e9, 0.01])
@pytest.mark.parametrize(("lr", "is_limited"), [(1e-4, False), (3.0, True)])
def test_each_step_is_a_share_of_adamws(lr, is_limited, clip):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(40, dtype=torch.float64))
    optimizer = LimitedAdamW([weight], lr=lr, weight_decay=0)
    plain = torch.nn.Parameter(weight.detach().clone())
    plain_optimizer = torch.optim.AdamW([plain], lr=lr, weight_decay=0)
    shares = []
    for _ in range(5):
        before = weight.detach().clone()
        loss = (weight * torch.rand(40)).square().sum()
        (gradient,) = torch.autograd.grad(loss, weight)
        weight.grad = gradient.clone()
        norm = norm_of_gradients([weight])
        torch.nn.utils.clip_grad_norm_([weight], clip)
        optimizer.step()
        shares.append(optimizer.shorten_last_step(loss.item(), norm))

        plain.data.copy_(before)
        plain.grad = weight.grad.clone()
        plain_optimizer.step()
        full_step = plain.detach() - before
        assert shares[-1] == pytest.approx(min(1, loss.item() / abs(float(gradient @ full_step))))
        torch.testing.assert_close(weight.detach(), before + shares[-1] * full_step)
    assert (min(shares) < 1) == is_limited


def test_a_module_limits_its_steps_by_default(tmp_path):
    model = tiny_model(lora=True)
    before = copy.deepcopy(trained_weights(model))
    steps = Steps()
    data = SessionDataModule(write(tmp_path, fixed_sessions()), tiny_tokenizer())
    quiet_trainer(callbacks=[steps], max_steps=1, gradient_clip_val=0.1).fit(OPSDModule(model, lr=1.0), datamodule=data)

    after = trained_weights(model)
    fall = sum((gradient * (before[name] - after[name])).sum().item() for name, gradient in steps.gradients[0].items())
    assert steps.metrics[0]["train/step_share"] < 1
    assert fall == pytest.approx(steps.metrics[0]["train/loss"], rel=1e-3)
