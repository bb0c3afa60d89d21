"""Tasks, the tools that carry them out, and a scripted user who checks the result."""

import json
import random
import re
from collections.abc import Generator
from itertools import product
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from benchmarks.study.domains import DEVELOPMENT, HELD_OUT, TRAINED, Domain

Json = dict[str, Any]

OUTAGE_RATE, MAX_TURNS = 0.03, 6
OUTAGE = "503 Service Unavailable. Try again later."
SPLITS = {
    "train": TRAINED,
    "dev-tasks": TRAINED,
    "dev-tools": DEVELOPMENT,
    "test-tasks": TRAINED,
    "test-tools": HELD_OUT,
}
_FIRST = "north south east west old new main spare summer winter spring autumn garden office harbour river upper lower"
_SECOND = "project team plan launch review branch account party trip lab store campaign workshop archive studio depot"
_NAMES = random.Random(0).sample([" ".join(pair) for pair in product(_FIRST.split(), _SECOND.split())], 288)
_NAME_POOLS = 6  # Each split draws from its own. The first is spare.
_REQUESTS = [
    'Please {verb} the {noun} "{name}" with {wishes}.',
    'For the {noun} "{name}", I want {wishes}.',
    'I need {wishes} for the {noun} "{name}".',
]
_CALL = re.compile(r'\s*\{"name": "(\w+)", "arguments": (.*)\}\s*</tool_call>\s*', re.DOTALL)


class Task(NamedTuple):
    id: str
    domain: Domain
    name: str
    reference: str
    wanted: dict[str, tuple[Any, str]]  # By argument: the value, and the user's words for it.
    request: str


def tasks(split: str, count: int, draw: int = 0) -> list[Task]:
    """No record's name is in two splits."""
    names = _NAMES[1 + list(SPLITS).index(split) :: _NAME_POOLS]
    drawn = []
    for number in range(count):
        rng = random.Random(key := f"{split}-{draw}-{number}")
        domain, name = SPLITS[split][number % len(SPLITS[split])], rng.choice(names)
        wanted = {argument.name: rng.choice(argument.phrases) for argument in domain.arguments}
        wishes = " and ".join(rng.sample([words for _, words in wanted.values()], len(wanted)))
        request = rng.choice(_REQUESTS).format(verb=domain.verb, noun=domain.noun, name=name, wishes=wishes)
        drawn.append(Task(key, domain, name, f"{domain.prefix}{rng.randrange(10, 100)}", wanted, request))
    return drawn


class ToolError(Exception):
    pass


class Service:
    """One task's record, and the two tools that act on it."""

    def __init__(self, task: Task) -> None:
        self._task, self._record, self._calls = task, {}, 0
        self._schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in task.domain.tools}

    def call(self, name: str, text: str) -> Json:
        task, self._calls = self._task, self._calls + 1
        if name not in self._schemas:
            raise ToolError(f"unknown tool {name!r}")
        try:
            arguments = json.loads(text)
        except ValueError:
            raise ToolError("the arguments are not valid JSON") from None
        schema = self._schemas[name] | {"additionalProperties": False}
        if error := next(Draft202012Validator(schema).iter_errors(arguments), None):
            raise ToolError(error.message)
        if random.Random(f"{task.id}-{self._calls}").random() < OUTAGE_RATE:  # The same for every arm.
            raise ToolError(OUTAGE)
        if name.startswith("find_") and arguments["name"].lower() == task.name:
            return {"shelf": len(task.name), "id": task.reference}
        if arguments.pop("id", None) != task.reference:
            raise ToolError(f"no such {task.domain.noun}")
        self._record = arguments
        return {"saved": True}

    def missed(self) -> list[str]:
        """The user's words for each requirement that the record does not meet."""
        return [words for name, (value, words) in self._task.wanted.items() if self._record.get(name) != value]


def _exchange(text: str, number: int, service: Service) -> list[Json]:
    """The agent's turn and, if it tried to call a tool, the result. A garbled call counts as a failed one."""
    content, is_call, rest = text.partition("<tool_call>")
    if not is_call:
        return [{"role": "assistant", "content": text}]
    result = {"role": "tool", "tool_call_id": f"call{number}", "is_error": True}
    if not (match := _CALL.fullmatch(rest)):
        return [{"role": "assistant", "content": text, "weight": 0}, result | {"content": "Error: unreadable call"}]
    try:
        result |= {"content": json.dumps(service.call(*match.groups())), "is_error": False}
    except ToolError as error:
        result["content"] = f"Error: {error}"
    call = {"id": f"call{number}", "type": "function", "function": {"name": match[1], "arguments": match[2]}}
    return [{"role": "assistant", "content": content.strip(), "tool_calls": [call]}, result]


def play(task: Task) -> Generator[Json, str, Json]:
    """Yields the session so far, is sent the agent's next turn, and returns the whole session.

    It is a success if the record is right when the agent first reports back. If not, the user complains once.
    """
    service, messages, has_complained = Service(task), [{"role": "user", "content": task.request}], False
    session = {"id": task.id, "group": task.id, "outcome": "failure", "tools": task.domain.tools, "messages": messages}
    for number in range(MAX_TURNS):
        messages += _exchange((yield session), number, service)
        if messages[-1]["role"] == "tool":
            continue
        if has_complained:
            break
        if not service.missed():
            return session | {"outcome": "success"}
        messages.append({"role": "user", "content": f"That is wrong. I asked for {service.missed()[0]}."})
        has_complained = True
    return session
