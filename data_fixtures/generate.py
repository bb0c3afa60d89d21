"""Writes sessions.jsonl, raw.jsonl and tasks.jsonl. All are synthetic, with model-written text, flags and hints.

python data_fixtures/generate.py
"""

import json
import random
from itertools import product
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TOPICS = [
    "fusion power", "coral reefs", "solar panels", "bird flu", "rail strikes", "wheat prices", "chess engines",
    "Mars rovers", "heat pumps", "river floods", "gene therapy", "wind farms", "chip exports", "forest fires",
    "night trains", "sea cables",
]  # fmt: skip
PORTALS = [
    "the payroll site", "the HR portal", "my pay app", "the tax portal", "the staff site", "my bank's site",
    "the company wiki", "the benefits app", "our books app", "the admin page", "the finance hub", "the office portal",
    "the forms page", "my work account", "the records site", "the owner page",
]  # fmt: skip


def tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


SEARCH = tool("search", "Search the news.", query={"type": "string"}, recency_filter={"enum": ["day", "week", "month"]})
PYTHON = tool("python", "Run code. `page` is a dict with a url. `hits` is a list of pages.", code={"type": "string"})


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def answer(text: str, **labels: Any) -> Json:
    return {"role": "assistant", "content": text, **labels}


def call(name: str, arguments: Json, result: str, *, failed: bool = False, **labels: Any) -> list[Json]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": "call_1", "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls, **labels},
        {"role": "tool", "tool_call_id": "call_1", "content": result, "is_error": failed},
    ]


def flagged(hint: str, faulty_span: str) -> Json:
    return {"is_bad_turn": True, "hint": hint, "faulty_span": faulty_span}


def recency(topic: str, errs: bool, succeeds: bool) -> Json:
    """A tool error: `recency_filter` allows day, week or month, and the agent sends "year"."""
    period = "year" if errs else random.choice(["day", "month"])
    messages = [user(f"News on {topic} from the past week?")]
    messages += call("search", {"query": topic, "recency_filter": "week"}, "nothing")
    messages += [answer("There is none."), user(f"Search the past {period}.")]
    if errs:
        hint = 'Set "recency_filter": "month". It is the longest period allowed.'
        arguments = {"query": topic, "recency_filter": "year"}
        messages += call("search", arguments, "invalid recency_filter", failed=True, **flagged(hint, "year"))
    if succeeds:
        messages += call("search", {"query": topic, "recency_filter": "month" if errs else period}, "3 stories")
    messages.append(answer("I found 3 stories." if succeeds else "The search did not work."))
    return {"tools": [SEARCH], "messages": messages}


def tax_form(portal: str, errs: bool, succeeds: bool) -> Json:
    """A complaint: the agent takes "w3" for a typo of W-2, and the user objects two turns later."""
    number = 3 if errs else random.choice([2, 4, 9])
    messages = [{"role": "system", "content": "You help with payroll forms such as the W-2."}]
    messages.append(user(f"Where is my w{number} on {portal}?"))
    if errs:
        hint = "The user means Form W-3, as typed. Answer about the W-3."
        messages += [answer("Your W-2 is under Tax Forms.", **flagged(hint, "2")), user("Which year?")]
        messages += [answer("Pick last year."), user("No, I meant the W-3 transmittal form.")]
    messages.append(answer(f"Your W-{number} is under Tax Forms." if succeeds else "I cannot find it."))
    return {"messages": messages}


def first_link(topic: str, errs: bool, succeeds: bool) -> Json:
    """A misused result: the tool documents a list, and the agent indexes it as a dictionary."""
    messages = [user(f"I am reading on {topic}. Print the url in page.")]
    messages += call("python", {"code": "print(page['url'])"}, "example.org/0")
    messages += [answer("It is example.org/0."), user("Print the url in hits.")]
    if errs:
        hint = "hits is a list. Take an item first: hits[0]['url']"
        error = "TypeError: list indices must be integers"
        messages += call("python", {"code": "print(hits['url'])"}, error, failed=True, **flagged(hint, "['url']"))
    if succeeds:
        messages += call("python", {"code": "print(hits[0]['url'])"}, "example.org/1")
    messages.append(answer("It is example.org/1." if succeeds else "I could not print it."))
    return {"tools": [PYTHON], "messages": messages}


def other_routes() -> dict[str, Json]:
    """One session for each remaining way that a turn or a session is treated."""
    question, good = user("What is 12 times 12?"), answer("144.")
    outage = call("search", {"query": "tides"}, "timed out", failed=True)
    return {
        "reasoning": {"messages": [question, answer("144.", reasoning_content="120 plus 24.")]},
        "flag-without-hint": {"messages": [question, answer("124.", is_bad_turn=True), user("Sure?"), good]},
        "weight-zero": {"messages": [question, answer("Let me see.", weight=0), user("Well?"), good]},
        "outage": {"outcome": "failure", "tools": [SEARCH], "messages": [user("News on tides?"), *outage]},
        "incomplete": {"outcome": "incomplete", "messages": [user("Book a room."), answer("For which night?")]},
        "opted-out": {"opted_out": True, "messages": [question, good]},
    }


def sessions() -> dict[str, Json]:
    random.seed(0)
    made = {}
    for case, subjects in ((recency, TOPICS), (tax_form, PORTALS), (first_link, TOPICS)):
        # A quarter are clean successes, a quarter recover from the mistake, and half fail.
        for number, subject in enumerate(subjects + subjects[:8]):
            errs, succeeds = number % 4 > 0, number % 4 < 2
            labels = {"outcome": "success" if succeeds else "failure", "group": f"{case.__name__}: {subject}"}
            made[f"{case.__name__}-{number:02d}"] = labels | case(subject, errs, succeeds)
    return made | other_routes()


def raw_sessions() -> dict[str, Json]:
    """The same sessions as a log has them, with no flag or hint, and three more in which the agent is not to blame."""
    made = sessions()
    for session in made.values():
        for message in session["messages"]:
            for label in flagged("", ""):
                message.pop(label, None)
    for name, error in (("time-out", "Request timed out after 30 s"), ("denied", "Permission denied: news archive")):
        messages = [user("News on tides?"), *call("search", {"query": "tides"}, error, failed=True)]
        made[name] = {"tools": [SEARCH], "messages": [*messages, answer("I cannot reach the news right now.")]}
    late = [
        user("Name two planets."),
        answer("Mars and Venus."),
        user("No, I want a table."),
        answer("| Mars | Venus |"),
    ]
    return made | {"late-preference": {"messages": late}}


SPEEDS = {
    "economy": ["the cheapest way", "at the lowest price", "by slow post"],
    "standard": ["the usual way", "at normal speed", "by regular post"],
    "express": ["as fast as you can", "overnight", "in a rush"],
}
INSURANCE = {
    True: ["It is valuable.", "Cover it against loss.", "Insure it."],
    False: ["It is worthless.", "Pay for no extras.", "Do not insure it."],
}
GOODS = ["lamp", "book", "chair", "clock", "coat", "kettle", "radio", "rug"]


def tasks() -> list[Json]:
    """For the environment in parcels.py. No two are the same."""
    made = []
    for speed, insured, goods in product(SPEEDS, INSURANCE, GOODS):
        for how, care in product(SPEEDS[speed], INSURANCE[insured]):
            made.append({"prompt": f"Ship my {goods} {how}. {care}", "right": {"speed": speed, "insured": insured}})
    return random.Random(0).sample(made, 96)


if __name__ == "__main__":
    Path(__file__).with_name("tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks()))
    for file, made in (("sessions.jsonl", sessions()), ("raw.jsonl", raw_sessions())):
        rows = [{"id": name, "synthetic": True, "outcome": "success"} | session for name, session in made.items()]
        Path(__file__).with_name(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
