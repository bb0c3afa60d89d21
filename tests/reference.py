"""The objective, written as plainly as can be: one forward per turn, full logits, a float64 loss.

It imports nothing from the package, and knows only ChatML templates.
"""

import copy
import json

import torch


def shown(message):
    message = {key: value for key, value in message.items() if key not in ("hint", "is_bad_turn", "weight")}
    message["content"] = message["content"] or ""
    if "tool_calls" in message:
        functions = [call["function"] for call in message["tool_calls"]]
        message["tool_calls"] = [{"function": f | {"arguments": json.loads(f["arguments"])}} for f in functions]
    return message


def route(session, message):
    if message["role"] != "assistant" or message.get("weight") == 0:
        return None
    if message.get("is_bad_turn"):
        return "correct" if message.get("hint") else None
    return "imitate" if session["outcome"] == "success" else None


def faulty_tokens(tokenizer, text, span):
    """The span's tokens, with those of an opening quote and a space before it."""
    start = text.rindex(span)
    stop = start + len(span)
    start -= text[start - 1 : start] == '"'
    start -= text[start - 1 : start] == " "
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    inside = [number for number, (first, last) in enumerate(offsets) if first < stop and start < last]
    return inside[0], inside[-1] + 1


def turns(session, tokenizer, **options):
    """Yield (context ids, hinted context ids or None, target ids) for each trained turn."""
    return (turn[:3] for turn in turns_and_mistakes(session, tokenizer, **options))


def turns_and_mistakes(session, tokenizer, earlier_hints=False, correct_reasoning=False, focus="span"):
    """The same, each with the slice of its targets that is the mistake."""
    recorded = session["messages"]

    def render(messages, prompt):
        return tokenizer.apply_chat_template(
            messages, tools=session.get("tools"), add_generation_prompt=prompt, tokenize=False
        )

    def encode(text):
        return tokenizer.encode(text, add_special_tokens=False)

    for index, message in enumerate(recorded):
        if not (treatment := route(session, message)):
            continue
        history = [shown(earlier) for earlier in recorded[:index]]
        text = render([*history, shown(message)], False).rpartition("<|im_start|>assistant\n")[2].removesuffix("\n")
        thought, closing, _ = text.rpartition("</think>\n\n")
        trains_thought = message.get("reasoning_content") and (treatment == "imitate" or correct_reasoning)
        skipped = "" if trains_thought else thought + closing
        ids = encode(text)
        cut = next(n for n in range(len(ids)) if len(tokenizer.decode(ids[: n + 1])) > len(skipped))

        hinted, mistake = None, slice(None)
        if treatment == "correct" and message.get("faulty_span"):
            first, last = faulty_tokens(tokenizer, text, message["faulty_span"])
            if focus == "span":
                cut, ids = first, ids[:last]
            else:
                mistake = slice(first - cut, last - cut)
        if treatment == "correct":
            messages = []
            for at, earlier in enumerate(recorded[: index + 1]):
                if route(session, earlier) == "correct" and (earlier_hints or at == index):
                    note = f"<hint>\n{earlier['hint']}\n</hint>"
                    if messages[-1]["role"] == "assistant":
                        messages.append({"role": "user", "content": note})
                    else:
                        messages[-1]["content"] += "\n\n" + note
                messages.append(shown(earlier))
            hinted = encode(render(messages[:-1], True)) + ids[:cut]
        yield encode(render(history, True)) + ids[:cut], hinted, ids[cut:], mistake


def log_probabilities(model, context, targets):
    logits = model(input_ids=torch.tensor([context + targets], device=model.device), use_cache=False).logits[0]
    return logits[len(context) - 1 : -1].double().log_softmax(-1)


def distance(teacher, student, divergence):
    p, q = teacher.exp(), student.exp()
    if divergence == "jsd":
        middle = ((p + q) / 2).log()
        return (p * (teacher - middle) + q * (student - middle)).sum() / 2
    return (p * (teacher - student)).sum() if divergence == "forward" else (q * (student - teacher)).sum()


def sums(model, tokenizer, sessions, teacher_model=None, gate=False, divergence="forward", **options):
    """(sum of CE, CE tokens, sum of KL, KL tokens)"""
    ce = kl = torch.zeros((), dtype=torch.float64, device=model.device, requires_grad=True)
    ce_tokens = kl_tokens = 0
    for session in sessions:
        for context, hinted, targets, mistake in turns_and_mistakes(session, tokenizer, **options):
            student = log_probabilities(model, context, targets)
            if hinted is None:
                ce, ce_tokens = ce - student[range(len(targets)), targets].sum(), ce_tokens + len(targets)
            else:
                teacher = log_probabilities(teacher_model or model, hinted, targets).detach()
                kl_tokens += len(targets)
                if not gate or (teacher - student)[range(len(targets)), targets][mistake].sum() < 0:
                    kl = kl + distance(teacher, student, divergence)
    return ce, ce_tokens, kl, kl_tokens


def train(model, tokenizer, steps, lr, kl_weight=1.0, imitate=True, teacher="frozen", ema_decay=1.0, **options):
    """Plain SGD, given the sessions of each step. Yields each step's loss and raw gradients."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    lagging = None if teacher == "live" else copy.deepcopy(model)
    options.setdefault("gate", teacher != "live")
    for sessions in steps:
        ce, ce_tokens, kl, kl_tokens = sums(model, tokenizer, sessions, lagging, **options)
        if not imitate:
            loss = kl_weight * kl / max(kl_tokens, 1)
        elif ce_tokens:
            loss = (ce + kl_weight * kl) / ce_tokens
        else:
            epoch = sum(sums(model, tokenizer, step, **options)[1] for step in steps)
            loss = kl_weight * kl / (epoch / len(steps))
        gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True, materialize_grads=True)
        yield loss.item(), dict(zip(weights, gradients, strict=True))
        with torch.no_grad():
            for weight, gradient in zip(weights.values(), gradients, strict=True):
                weight -= lr * gradient
            for name in weights if teacher == "ema" else ():
                old = lagging.get_parameter(name)
                old.copy_(ema_decay * old + (1 - ema_decay) * weights[name])
