"""Long seeded sessions with all that templates are known to react to, and their tokens from whole histories."""

import json
import random
from unittest import mock

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing import splicing
from rwx_lightning.tokenizing.encoder import ContextEncoder
from rwx_lightning.tokenizing.paths import turns_in
from rwx_lightning.tokenizing.segments import TokenSettings
from tests.samples import SEARCH, answer, hinted, session, user

SETTINGS = TokenSettings(
    max_length=10**6,
    long="drop",
    template_kwargs={},
    hint_format="\n{hint}",
    earlier_hints=False,
    correct_reasoning=False,
)
_WORDS = ["the", "month", "é", "{x}", " ", "\n", "<|im_end|>", "</think>", "/no_think", "tide", "news", "1"]
_HABITS = ["thinks", "calls", "talks beside calls", "interrupts", "errs", "repeats text", "repeats ids"]


def long_session(seed, turns, with_calls=True, with_tools=True):
    draw = random.Random(seed)
    # Each session has rates of its own, so that a thing may come on most turns, now and then, or never.
    rates = {habit: draw.choice([0, 0.15, 0.5, 0.95]) for habit in _HABITS}

    def does(habit):
        return draw.random() < rates[habit]

    def text():
        if does("repeats text"):
            return "Yes."
        return "Z" + " ".join(draw.choices(_WORDS, k=draw.randint(2, 4)))

    def labels():
        thought = {"reasoning_content": text()} if does("thinks") else {}
        if does("errs"):
            return thought | hinted(text())
        return thought | ({"weight": 0} if draw.random() < 0.1 else {})

    def call_and_result(number):
        call_id = f"call{0 if does('repeats ids') else number:05}"
        function = {"name": draw.choice(["search", "fetch"]), "arguments": json.dumps({"query": text()})}
        calls = [{"id": call_id, "type": "function", "function": function}]
        turn = answer(text() if does("talks beside calls") else None, tool_calls=calls, **labels())
        return [turn, {"role": "tool", "tool_call_id": call_id, "content": text()}]

    messages = [user(text())]
    if draw.random() < 0.5:
        messages.insert(0, {"role": "system", "content": text()})
    for number in range(turns):
        if not (with_calls and does("calls")):
            messages += [answer(text(), **labels()), user(text())]
            continue
        messages += call_and_result(number)
        if does("interrupts") and draw.random() < 0.3:
            messages.append(user(text()))
    return session(f"s{seed}", *messages, tools=[SEARCH] if with_tools and draw.random() < 0.7 else None)


def tokens(tokenizer, logged):
    """The context and the targets of each turn, and the teacher's context of each corrected one."""
    turns = turns_in(tokenizer.segments(Session.model_validate(logged)))
    teachers = [turn.hinted_context.tolist() for turn in turns if turn.teacher]
    return [(turn.context.tolist(), turn.targets.tolist()) for turn in turns], teachers


def tokens_spliced_early(tokenizer, logged):
    """From the fourth turn on, so that a short session tries as much as a long one does."""
    with mock.patch.object(splicing, "_TURNS_RENDERED_WHOLE", 3):
        return tokens(tokenizer, logged)


def tokens_from_whole_histories(tokenizer, logged):
    """With nothing abridged, and each context tokenized in one piece."""
    encode = ContextEncoder.encode

    def encode_whole(contexts, context):
        encode(contexts, context)  # For its `lead`.
        return contexts._encoder._encode_piece(context)

    with (
        mock.patch.object(splicing, "_TURNS_RENDERED_WHOLE", 10**9),
        mock.patch.object(ContextEncoder, "encode", encode_whole),
    ):
        return tokens(tokenizer, logged)
