"""Let a model play tasks, all at once: `python -m benchmarks.study.agent MODEL OUTPUT SEED SPLIT:COUNT:DRAW ...`.

In each step every session reads its new tokens and writes one. It keeps its keys and values from turn to turn.

Shapes: B sessions in play; N new tokens of them all; H query heads, G key/value heads, D head size.
"""

import json
import sys
from collections import deque
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import AutoPeftModelForCausalLM
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

from benchmarks.study.environment import Json, Task, play, tasks
from rwx_lightning.files import whole_file
from rwx_lightning.models.head import Head
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tokenizing.paths import shared_length

TEMPERATURE, MAX_TURN_TOKENS, MAX_LENGTH, AT_ONCE = 0.7, 64, 896, 96


class Step:
    """Reads the new tokens of every session into `cache`: [layers, (keys, values), rows, G, MAX_LENGTH, D]."""

    def __init__(self, cache: Tensor, players: list["Player"]) -> None:
        new = [(row, at, p.tokens[at]) for row, p in enumerate(players) for at in range(p.read, len(p.tokens))]
        self._cache, (self._rows, self.positions, self.tokens) = cache, torch.tensor(new, device=cache.device).T
        sizes = self._rows.bincount()
        self.last = sizes.cumsum(0) - 1  # [B] Each session's newest token.
        self._long = [(row, self._rows == row) for row in torch.nonzero(sizes > 1)[:, 0].tolist()]
        self._seen = torch.arange(int(self.positions.max()) + 1, device=cache.device) <= self.positions[:, None]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """[1, H, N, D], [1, G, N, D] twice -> [1, N, H, D]"""
        query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
        keys, values = self._cache[layer, :, : len(self.last), :, : self._seen.shape[1]]
        keys[self._rows, :, self.positions], values[self._rows, :, self.positions] = key, value
        attention, output = partial(scaled_dot_product_attention, scale=scale), torch.empty_like(query)
        grouped = query[self.last].unflatten(1, (key.shape[1], -1))
        output[self.last] = attention(grouped, keys, values, self._seen[self.last, None, None]).flatten(1, 2)
        for row, in_row in self._long:
            operands = query[in_row].transpose(0, 1)[None], keys[row, None], values[row, None], self._seen[in_row]
            output[in_row] = attention(*operands, enable_gqa=True)[0].transpose(0, 1)
        return output[None]


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, **given: Any) -> tuple[Tensor, None]:
    return given["step"].attend(module.layer_idx, query, key, value, given["scaling"]), None


AttentionInterface.register("study_rows", _attention)


class Player:
    def __init__(self, task: Task, tokenizer: Any, seed: int) -> None:
        self._game, self._tokenizer = play(task), tokenizer
        self.random = torch.Generator().manual_seed(hash((seed, *task.id.encode())))
        self.session, self.is_over = next(self._game), False
        self.tokens: list[int] = []
        self.read = self._turn_start = 0  # How many of the tokens are in the cache.
        self._prompt()

    def _prompt(self) -> None:
        messages = deepcopy(self.session["messages"])
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            call["function"]["arguments"] = _as_written(call["function"]["arguments"])
        options = {"add_generation_prompt": True, "return_dict": False, "enable_thinking": False}
        tokens = self._tokenizer.apply_chat_template(messages, self.session["tools"], **options)
        self.read = min(self.read, shared(self.tokens, tokens))
        self.tokens, self._turn_start = tokens, len(tokens)
        self.is_over = len(tokens) + MAX_TURN_TOKENS > MAX_LENGTH

    def write(self, token: int) -> None:
        is_stop = token == self._tokenizer.eos_token_id
        self.tokens += [] if is_stop else [token]
        if is_stop or len(self.tokens) - self._turn_start == MAX_TURN_TOKENS:
            try:
                self._game.send(self._tokenizer.decode(self.tokens[self._turn_start :]))
                self._prompt()
            except StopIteration as end:
                self.session, self.is_over = end.value, True


def _as_written(arguments: str) -> Json | str:
    """Templates take an object. Anything else is a mistake, which the agent must see as it wrote it."""
    parsed = json_object(arguments)
    return arguments if parsed is None else parsed


def shared(first: list[int], second: list[int]) -> int:
    """Short of the last token of `second`, which must be read to predict the next."""
    return shared_length(np.array(first), np.array(second[:-1]))


def _read(model: Any, cache: Tensor, players: list[Player]) -> Tensor:
    """The hidden state that predicts each player's next token."""
    step = Step(cache, players)
    for player in players:
        player.read = len(player.tokens)
    hidden = model.base_model(step.tokens[None], position_ids=step.positions[None], use_cache=False, step=step)[0]
    return hidden[0, step.last]


@torch.inference_mode()
def roll_out(model: Any, tokenizer: Any, chosen: list[Task], seed: int, temperature: float = TEMPERATURE) -> list[Json]:
    model.set_attn_implementation("study_rows")
    config, everyone = model.config, [Player(task, tokenizer, seed) for task in chosen]
    shape = config.num_hidden_layers, 2, min(AT_ONCE, len(chosen)), config.num_key_value_heads, MAX_LENGTH
    head, head_size = Head(model), model.base_model.layers[0].self_attn.head_dim
    cache = torch.zeros(*shape, head_size, dtype=model.dtype, device=model.device)
    openings = {}  # For each service, one first prompt with its keys and values. The others share most of it.
    for noun, task in {task.domain.noun: task for task in chosen}.items():
        _read(model, cache, [first := Player(task, tokenizer, seed)])
        openings[noun] = first.tokens, cache[:, :, 0, :, : first.read].clone()

    waiting, playing = deque(zip(chosen, everyone, strict=True)), []
    while waiting or playing:
        while waiting and len(playing) < AT_ONCE:
            task, player = waiting.popleft()
            tokens, states = openings[task.domain.noun]
            player.read = shared(tokens, player.tokens)
            cache[:, :, len(playing), :, : player.read] = states[..., : player.read, :]
            playing.append(player)
        totals = (head(_read(model, cache, playing)) / temperature).softmax(-1).cumsum(-1).cpu()
        for player, total in zip(playing, totals, strict=True):
            player.write(int(torch.searchsorted(total, torch.rand((), generator=player.random) * total[-1])))
        for row in reversed(range(len(playing))):
            if playing[row].is_over:  # The last row fills the gap.
                playing[row] = last = playing[-1]
                playing.pop()
                cache[:, :, row, :, : last.read] = cache[:, :, len(playing), :, : last.read]
    return [player.session for player in everyone]


def load(name: str) -> tuple[Any, Any]:
    """A model, or an adapter merged into its base. In float32 the merge rounds nothing away."""
    if Path(name, "adapter_config.json").exists():
        model = AutoPeftModelForCausalLM.from_pretrained(name, dtype=torch.float32).merge_and_unload()
    else:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), AutoTokenizer.from_pretrained(name)


def main(model: str, output: str, seed: str, *parts: str) -> None:
    sets = {split: tasks(split, int(count), int(draw)) for split, count, draw in (part.split(":") for part in parts)}
    agent, tokenizer = load(model)
    every_task = [task for chosen in sets.values() for task in chosen]
    sessions = iter(roll_out(agent, tokenizer, every_task, int(seed)))
    with whole_file(Path(output)) as folder:
        folder.mkdir()
        for split, chosen in sets.items():
            lines = (json.dumps(next(sessions) | {"id": f"{task.id}/{seed}"}) + "\n" for task in chosen)
            (folder / f"{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
