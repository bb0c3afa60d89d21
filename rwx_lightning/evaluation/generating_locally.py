"""Write turns again with a local model, in batches."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any

import torch

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.generating import Request, as_reply
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings


def locally(
    settings: EvaluateSettings, name: str, requests: list[Request], faults: Counter[str]
) -> Iterator[Json | None]:
    cases = list(dict.fromkeys(request.case for request in requests))
    local = LocalModel(name, settings.model, ((case.where, case.cleared.session) for case in cases))
    turns = {}
    for case in cases:
        rendered = local.turns(case.where, case.cleared.session, {case.turn: case.hint or "-"}, with_reasoning=True)
        turns[case] = turn = rendered.get(case.turn)
        has_calls = case.cleared.session.messages[case.turn].tool_calls
        if turn and has_calls and "tool_calls" not in as_reply({"content": local.tokenizer.decode(turn.targets[:-1])}):
            raise InputError(
                "model.name: only calls in <tool_call> JSON can be read here; serve it, and set server.base_url."
            )
    prompts = {
        number: (turn.hinted_context if request.with_hint else turn.context).tolist()  # type: ignore[union-attr]
        for number, request in enumerate(requests)
        if (turn := turns[request.case])
    }
    faults["past the length limit"] += len(requests) - len(prompts)
    stops = {int(turn.targets[-1]) for turn in turns.values() if turn} | {local.tokenizer.eos_token_id} - {None}
    model, replies = local.load(), {}
    torch.manual_seed(settings.seed)
    by_length = sorted(prompts, key=lambda number: (requests[number].temperature, -len(prompts[number])))
    for temperature, numbers in groupby(by_length, key=lambda number: requests[number].temperature):
        waiting = list(numbers)
        while waiting:
            room = settings.model.max_tokens // (len(prompts[waiting[0]]) + settings.regenerate.max_new_tokens)
            batch, waiting = waiting[: max(1, room)], waiting[max(1, room) :]
            new = _generate(
                model, [prompts[n] for n in batch], sorted(stops), temperature, settings.regenerate.max_new_tokens
            )
            for number, tokens in zip(batch, new, strict=True):
                replies[number] = as_reply({"content": local.tokenizer.decode(tokens)})
    return (replies.get(number) for number in range(len(requests)))


def _generate(
    model: Any, prompts: list[list[int]], stops: list[int], temperature: float, limit: int
) -> list[list[int]]:
    """The model's own distribution at this temperature, whatever sampling its checkpoint recommends."""
    width = max(map(len, prompts))
    tokens = torch.tensor([[stops[0]] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
    output = model.generate(
        input_ids=tokens,
        attention_mask=mask,
        max_new_tokens=limit,
        do_sample=bool(temperature),
        repetition_penalty=1.0,
        eos_token_id=stops,
        pad_token_id=stops[0],
        **sampling,
    )
    return [list(takewhile(lambda token: token not in stops, row)) for row in output[:, width:].tolist()]
