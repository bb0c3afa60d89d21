"""The sessions of each case, and the tokenizer that reads them."""

import json
import random
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from benchmarks.setups import Case

Json = dict[str, Any]

_WORDS = [" the", " of", " and", " to", " in", " a", " is", " for", " or", " be", " on", " it"]  # One token each.


def load(folder: Path, name: str) -> list[Json]:
    """The sessions that have a target."""
    sessions = map(json.loads, (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines())
    return [session for session in sessions if session["outcome"] == "success" or _flagged(session)]


def _flagged(session: Json) -> int:
    return sum("hint" in message for message in session["messages"])


def typical(sessions: list[Json], count: int) -> list[Json]:
    """Of 500 seeded draws, the one nearest the whole workload in length, successes and flagged turns."""
    measures = [(len(json.dumps(s)), s["outcome"] == "success", _flagged(s)) for s in sessions]

    def means(rows: list[int]) -> list[float]:
        return [sum(measures[row][column] for row in rows) / len(rows) for column in range(3)]

    whole, draw = means(list(range(len(sessions)))), random.Random(0)
    draws = [draw.sample(range(len(sessions)), count) for _ in range(500)]
    best = min(draws, key=lambda rows: sum((a / b - 1) ** 2 for a, b in zip(means(rows), whole, strict=True)))
    return [sessions[row] for row in best]


def unrelated(count: int, tokens: int, turns: int = 0) -> list[Json]:
    """Random words, half of them targets, so there is nothing to share. One session in four has a flagged turn."""
    draw, turns = random.Random(tokens), turns or max(2, tokens // 1000)

    def message(role: str) -> Json:
        return {"role": role, "content": "".join(draw.choices(_WORDS, k=tokens // (2 * turns + 1) - 5))}

    sessions = []
    for number in range(count):
        messages = [message(role) for role in ["system", *["user", "assistant"] * turns]]
        if number % 4 == 0:
            messages[-1] |= {"is_bad_turn": True, "hint": "Answer in fewer words."}
        sessions.append({"id": f"unrelated-{number}", "outcome": "success", "messages": messages})
    return sessions


def step_sessions(case: Case, folder: Path) -> list[Json]:
    name, _, variant = case.workload.partition("_")
    if name == "unrelated":
        return unrelated(case.sessions, int(variant))
    sessions = typical(load(folder, name), case.sessions)
    draw = random.Random(0)
    for number, session in enumerate(sessions):
        system, *messages = session["messages"]
        if variant == "personal":  # At the very start, where it costs the most sharing.
            system["content"] = f"Customer {number}. Today is 2026-03-{number + 1:02d}.\n{system['content']}"
        for message in messages:
            if variant == "reasoning" and message["role"] == "assistant":
                message["reasoning_content"] = "".join(draw.choices(_WORDS, k=60)).strip()
    return sessions


def build_tokenizer(case: Case, folder: Path) -> PreTrainedTokenizerBase:
    """SmolLM2's on CPU. The GPU suite downloads nothing, so it trains one that cuts the workload about as finely."""
    if case.device == "cpu":
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    else:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        )
        backend.decoder = decoders.ByteLevel()
        alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<|im_start|>", "<|im_end|>"]
        trainer = trainers.BpeTrainer(
            vocab_size=2048, initial_alphabet=alphabet, special_tokens=special, show_progress=False
        )
        backend.train_from_iterator(map(json.dumps, load(folder, "retail")), trainer)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=special[1], pad_token=special[1])
    tokenizer.chat_template = trl_template(case.template)
    markers = set(re.findall(r"<\|\w+\|>", tokenizer.chat_template))
    if "<|im_start|>" not in markers:  # The template is of another line than the tokenizer.
        tokenizer.add_tokens(sorted(markers), special_tokens=True)
    return tokenizer


def trl_template(name: str) -> str:
    return (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text(encoding="utf-8")


def write(path: Path, sessions: Any) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(session) + "\n" for session in sessions)
    return path
