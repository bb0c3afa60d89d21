"""Preference pairs, and DPO written plainly: a second copy of the model, and one forward for each turn."""

import copy
from functools import partial

import torch

from rwx_lightning import DPOModule, SessionDataModule
from tests import reference
from tests.harness import LR, Steps, assert_same_steps, ids_by_step, quiet_trainer
from tests.samples import random_sessions, tiny_tokenizer, write

BETA = 0.3


def random_pairs(count):
    """Each side has several turns, with tool results between them."""
    sessions = [
        [
            {key: value for key, value in m.items() if key not in ("hint", "is_bad_turn", "faulty_span", "weight")}
            for m in s["messages"]
        ]
        for s in random_sessions(count, 3 * count)
    ]
    parts = zip(sessions[::3], sessions[1::3], sessions[2::3], strict=True)
    return [
        {"id": f"p{number}", "prompt": [*prompt, chosen[1]], "chosen": chosen[2:], "rejected": rejected[2:]}
        for number, (prompt, chosen, rejected) in enumerate(parts)
    ]


def _margin(model, tokenizer, pair):
    def logprob(side):
        messages = [message | {"weight": 0} for message in pair["prompt"]] + pair[side]
        return -reference.sums(model, tokenizer, [{"outcome": "success", "messages": messages}])[0]

    return logprob("chosen") - logprob("rejected")


def plain_steps(model, tokenizer, steps):
    start, weights = copy.deepcopy(model), {name: w for name, w in model.named_parameters() if w.requires_grad}
    for pairs in steps:
        margins = torch.stack([_margin(model, tokenizer, p) - _margin(start, tokenizer, p).detach() for p in pairs])
        loss = -torch.sigmoid(BETA * margins).log().mean()
        gradients = torch.autograd.grad(loss, list(weights.values()))
        yield loss.item(), dict(zip(weights, gradients, strict=True))
        with torch.no_grad():
            for weight, gradient in zip(weights.values(), gradients, strict=True):
                weight -= LR / 20 * gradient


def fit_pairs(model, tokenizer, path, data=None, **trainer):
    module = DPOModule(model, BETA, optimizer=partial(torch.optim.SGD, lr=LR / 20))
    datamodule = SessionDataModule(path, tokenizer, pairs=True, **{"sessions_per_step": 3} | (data or {}))
    quiet_trainer(callbacks=[steps := Steps()], **trainer).fit(module, datamodule=datamodule)
    return steps


def assert_exact_pairs(model, pairs, folder, data=None, **trainer):
    plain, tokenizer, by_id = copy.deepcopy(model).eval(), tiny_tokenizer("qwen3"), {pair["id"]: pair for pair in pairs}
    steps = fit_pairs(model, tokenizer, write(folder, pairs), data, **trainer)
    assert {name for step in ids_by_step(steps) for name in step} == by_id.keys()
    assert_same_steps(steps, plain_steps(plain, tokenizer, [[by_id[n] for n in step] for step in ids_by_step(steps)]))
