"""Write turns again with a local model, in batches."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any, NamedTuple

import torch

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.regenerate.cases import Case
from rwx_lightning.evaluation.regenerate.requests import Request, as_reply
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tokenizing.paths import Turn


class _Prompt(NamedTuple):
    """A request, as tokens."""

    request: Request
    tokens: list[int]


def write_replies(
    settings: EvaluateSettings, model_name: str, requests: list[Request], missing: Counter[str]
) -> Iterator[Json | None]:
    """The reply to each request. One that cannot be had is None, and is counted in `missing` by reason."""
    cases = list(dict.fromkeys(request.case for request in requests))
    local = LocalModel(model_name, settings.model, ((case.where, case.session) for case in cases))
    turns = _recorded_turns(local, cases)
    prompts = [_prompt(request, turns[request.case]) for request in requests if request.case in turns]
    if too_long := len(requests) - len(prompts):
        missing["past the length limit"] += too_long

    stops = {int(turn.targets[-1]) for turn in turns.values()}
    if local.tokenizer.eos_token_id is not None:
        stops.add(local.tokenizer.eos_token_id)

    model = local.load()
    torch.manual_seed(settings.seed)
    max_new_tokens = settings.regenerate.max_new_tokens
    replies = {}
    for batch in _batches(prompts, settings.model.max_tokens, max_new_tokens):
        written = _generate(model, batch, sorted(stops), max_new_tokens)
        for prompt, tokens in zip(batch, written, strict=True):
            replies[prompt.request] = as_reply({"content": local.tokenizer.decode(tokens)})
    return map(replies.get, requests)


def _recorded_turns(local: LocalModel, cases: list[Case]) -> dict[Case, Turn]:
    """The tokens of each case that fits the length limit."""
    turns = {}
    for case in cases:
        hint = case.hint or "-"  # A turn is rendered only under a hint. This stand-in is never shown to the model.
        rendered = local.turns(case.where, case.session, {case.turn: hint}, with_reasoning=True)
        if case.turn not in rendered:
            continue
        turns[case] = rendered[case.turn]
        if case.message.tool_calls:
            _require_readable_calls(local, turns[case])
    return turns


def _require_readable_calls(local: LocalModel, turn: Turn) -> None:
    """If the recorded calls cannot be read back from the template's text, neither could the model's own."""
    text = local.tokenizer.decode(turn.targets[:-1])  # The last token ends the turn.
    if "tool_calls" not in as_reply({"content": text}):
        raise InputError(
            "model.name: only calls in <tool_call> JSON can be read here; serve it, and set server.base_url."
        )


def _prompt(request: Request, turn: Turn) -> _Prompt:
    context = turn.hinted_context if request.condition.with_hint else turn.context
    assert context is not None
    return _Prompt(request, context.tolist())


def _batches(prompts: list[_Prompt], max_tokens: int, max_new_tokens: int) -> Iterator[list[_Prompt]]:
    """Batches of one temperature and of similar lengths, each within `max_tokens` unless one prompt alone is more."""
    in_order = sorted(prompts, key=lambda prompt: (prompt.request.temperature, -len(prompt.tokens)))
    for _, of_one_temperature in groupby(in_order, key=lambda prompt: prompt.request.temperature):
        waiting = deque(of_one_temperature)
        while waiting:
            longest = waiting.popleft()
            room = max_tokens // (len(longest.tokens) + max_new_tokens)
            batch = [longest]
            while waiting and len(batch) < room:
                batch.append(waiting.popleft())
            yield batch


def _generate(model: Any, batch: list[_Prompt], stops: list[int], max_new_tokens: int) -> list[list[int]]:
    """The tokens that the model writes after each prompt, up to its first stop token."""
    width = max(len(prompt.tokens) for prompt in batch)
    pad_token = stops[0]
    rows = []
    masks = []
    for prompt in batch:
        padding = width - len(prompt.tokens)
        rows.append([pad_token] * padding + prompt.tokens)
        masks.append([0] * padding + [1] * len(prompt.tokens))

    # This is the model's own distribution, whatever sampling its checkpoint recommends.
    temperature = batch[0].request.temperature
    sampling: Json = {"do_sample": False, "repetition_penalty": 1.0}
    if temperature:
        sampling |= {"do_sample": True, "temperature": temperature, "top_k": 0, "top_p": 1.0}
    output = model.generate(
        input_ids=torch.tensor(rows, device=model.device),
        attention_mask=torch.tensor(masks, device=model.device),
        max_new_tokens=max_new_tokens,
        eos_token_id=stops,
        pad_token_id=pad_token,
        **sampling,
    )
    written = output[:, width:].tolist()
    return [list(takewhile(lambda token: token not in stops, tokens)) for tokens in written]
