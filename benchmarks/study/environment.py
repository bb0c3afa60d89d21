"""The study's tasks, and the environment that they are played in: two tools, and a user who checks the result."""

import json
import random
from itertools import product
from typing import Any

from jsonschema import Draft202012Validator

from benchmarks.study.domains import DEVELOPMENT, HELD_OUT, TRAINED

Json = dict[str, Any]

OUTAGE_RATE = 0.03
OUTAGE = "503 Service Unavailable. Try again later."
SPLITS = {
    "train": TRAINED,
    "dev-tasks": TRAINED,
    "dev-tools": DEVELOPMENT,
    "test-tasks": TRAINED,
    "test-tools": HELD_OUT,
}
_DOMAINS = {domain.noun: domain for domain in (*TRAINED, *DEVELOPMENT, *HELD_OUT)}
_FIRST = "north south east west old new main spare summer winter spring autumn garden office harbour river upper lower"
_SECOND = "project team plan launch review branch account party trip lab store campaign workshop archive studio depot"
_NAMES = random.Random(0).sample([" ".join(pair) for pair in product(_FIRST.split(), _SECOND.split())], 288)
_NAME_POOLS = 6  # Each split draws from its own. The first is spare.
_REQUESTS = [
    'Please {verb} the {noun} "{name}" with {wishes}.',
    'For the {noun} "{name}", I want {wishes}.',
    'I need {wishes} for the {noun} "{name}".',
]


def tasks(split: str, count: int, draw: int = 0) -> list[Json]:
    """No record's name is in two splits."""
    names = _NAMES[1 + list(SPLITS).index(split) :: _NAME_POOLS]
    drawn = []
    for number in range(count):
        key = f"{split}-{draw}-{number}"
        rng = random.Random(key)
        domain = SPLITS[split][number % len(SPLITS[split])]
        name = rng.choice(names)
        # For each argument: the value, and the user's words for it.
        wanted = {argument.name: rng.choice(argument.phrases) for argument in domain.arguments}
        wishes = " and ".join(rng.sample([words for _, words in wanted.values()], len(wanted)))
        prompt = rng.choice(_REQUESTS).format(verb=domain.verb, noun=domain.noun, name=name, wishes=wishes)
        reference = f"{domain.prefix}{rng.randrange(10, 100)}"
        drawn.append(
            {"id": key, "prompt": prompt, "noun": domain.noun, "name": name, "reference": reference, "wanted": wanted}
        )
    return drawn


class ToolError(Exception):
    pass


class Service:
    """One record, a tool that finds it and a tool that changes it.

    A session is a success if the record is right when the agent first reports back. If not, the user complains once.
    """

    def reset(self, id: str, noun: str, name: str, reference: str, wanted: Json, **_: Any) -> None:
        self._task_id = id
        self._domain = _DOMAINS[noun]
        self._name = name
        self._reference = reference
        self._wanted = wanted
        self._record: Json = {}
        self._calls = 0
        self._has_complained = False
        self._is_success = False

    def get_reward(self) -> float:
        return float(self._is_success)

    def _get_tools(self) -> list[Json]:
        return self._domain.tools

    def _call_tool(self, name: str, arguments: Json) -> str:
        self._calls += 1
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in self._domain.tools}
        schema = schemas[name] | {"additionalProperties": False}
        if error := next(Draft202012Validator(schema).iter_errors(arguments), None):
            raise ToolError(error.message)
        if random.Random(f"{self._task_id}-{self._calls}").random() < OUTAGE_RATE:  # The same for every arm.
            raise ToolError(OUTAGE)
        if name.startswith("find_") and arguments["name"].lower() == self._name:
            return json.dumps({"shelf": len(self._name), "id": self._reference})
        if arguments.pop("id", None) != self._reference:
            raise ToolError(f"no such {self._domain.noun}")
        self._record = arguments
        return json.dumps({"saved": True})

    def _get_user_reply(self, messages: list[Json]) -> str | None:
        if self._has_complained:
            return None
        missed = [words for name, (value, words) in self._wanted.items() if self._record.get(name) != value]
        if not missed:
            self._is_success = True
            return None
        self._has_complained = True
        return f"That is wrong. I asked for {missed[0]}."


class ServiceWithHints(Service):
    """It names the right call for a session's first mistake, as a stand-in for a capable judge.

    It does so only if that mistake is a wrong call. docs/study.md says what other hints did.
    """

    def _get_feedback(self, messages: list[Json]) -> Json | None:
        for index, turn in enumerate(messages[1:], start=1):
            right = self._right_call(messages[:index])
            if turn["role"] == "user" or right is None:
                return None
            if turn["role"] != "assistant" or turn.get("weight") == 0:
                continue
            if not turn.get("tool_calls"):
                return None
            call = turn["tool_calls"][0]["function"]
            if call["name"] != right["name"] or _lowered(call["arguments"]) != _lowered(json.dumps(right["arguments"])):
                return {"turn": index, "right_calls": [right]}
        return None

    def _right_call(self, earlier: list[Json]) -> Json | None:
        """What the agent should do after these messages. None is to report back."""
        results = [json.loads(message["content"]) for message in earlier if message.get("is_error") is False]
        if any("saved" in result for result in results):
            return None
        if any("id" in result for result in results):
            values = {name: value for name, (value, _) in self._wanted.items()}
            return {"name": f"{self._domain.verb}_{self._domain.noun}", "arguments": {"id": self._reference} | values}
        return {"name": f"find_{self._domain.noun}", "arguments": {"name": self._name}}


def _lowered(arguments: str) -> Json | None:
    """A record's name may be written in any case."""
    try:
        return json.loads(arguments.lower())
    except ValueError:
        return None
