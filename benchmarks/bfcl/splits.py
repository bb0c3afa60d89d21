"""BFCL's entries as tasks, in three splits that share no function."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterator

from scipy.cluster.hierarchy import DisjointSet

from benchmarks.bfcl.package import Json, Services, as_tool, entries, functions_of

SINGLE_TURN = ("simple_python", "multiple", "parallel", "parallel_multiple", "live_simple")
MULTI_TURN = "multi_turn_base"
SHARES = {"train": 0.45, "dev": 0.15, "test": 0.4}

# Whole services are on one side, since their functions are used together.
_SERVICES = {
    "train": {"GorillaFileSystem", "TravelAPI", "TwitterAPI"},
    "dev": {"TicketAPI", "MathAPI", "MessageAPI"},
    "test": {"TradingBot", "VehicleControlAPI"},
}
_MAX_CHARACTERS = 2000  # Of a task's prompt and tools: about 500 tokens.
_MAX_IN_GROUP = 6  # Some functions have dozens of questions.


def tasks_by_split() -> dict[str, list[Json]]:
    """Each split is in a fixed random order, so that its first tasks are a fair sample."""
    single_turn = [task for category in SINGLE_TURN for task in _single_turn_tasks(category) if _is_short(task)]
    user_turns = [task for entry in entries(MULTI_TURN) for task in _user_turn_tasks(entry) if _is_short(task)]
    splits: dict[str, list[Json]] = {name: [] for name in SHARES}
    taken: Counter[str] = Counter()
    for task in _grouped_by_function(single_turn):
        taken[task["group"]] += 1
        if taken[task["group"]] <= _MAX_IN_GROUP:
            splits[_split_of(task["group"])].append(task)

    single_turn_names = {name for task in single_turn for name in _names(task)}
    for name, services in _SERVICES.items():
        own_names = {function["name"].lower() for service in services for function in functions_of(service)}
        splits[name] += [task for task in user_turns if _names(task) <= own_names - single_turn_names]
    for tasks in splits.values():
        random.Random(0).shuffle(tasks)
    return splits


def _names(task: Json) -> set[str]:
    return {function["name"].lower().replace(".", "_") for function in task["functions"]}


def _is_short(task: Json) -> bool:
    return len(json.dumps([task["prompt"], [as_tool(function) for function in task["functions"]]])) <= _MAX_CHARACTERS


def _grouped_by_function(tasks: list[Json]) -> Iterator[Json]:
    """Tasks that offer a function of the same name are in one group, directly or through others."""
    linked = DisjointSet(sorted({name for task in tasks for name in _names(task)}))
    for task in tasks:
        for name in _names(task):
            linked.merge(min(_names(task)), name)
    for task in random.Random(0).sample(tasks, len(tasks)):
        yield task | {"group": min(linked.subset(min(_names(task))))}


def _split_of(group: str) -> str:
    (split,) = random.Random(hashlib.sha256(group.encode()).digest()).choices(list(SHARES), list(SHARES.values()))
    return split


def _single_turn_tasks(category: str) -> Iterator[Json]:
    for entry in entries(category):
        yield {
            "id": entry["id"],
            "category": category,
            "prompt": entry["question"][0],
            "max_turns": 1,
            "functions": entry["function"],
            "answers": entry["ground_truth"],
        }


def _user_turn_tasks(entry: Json) -> Iterator[Json]:
    """A task for each user turn, after the gold history, with only the tools that the turn needs."""
    names, configs = entry["involved_classes"], entry["initial_config"]
    services = Services(names, configs)
    functions = [function for name in names for function in functions_of(name)]
    history: list[Json] = []
    earlier_calls: list[Json] = []
    for number, (request, sources) in enumerate(zip(entry["question"], entry["ground_truth"], strict=True)):
        calls = [services.parsed(source) for source in sources]
        history += request
        shown = {call["name"] for call in earlier_calls + calls}
        if calls:
            yield {
                "id": f"{entry['id']}.{number}",
                "group": entry["id"],
                "category": MULTI_TURN,
                "prompt": list(history),
                "max_turns": len(calls) + 1,
                "functions": [function for function in functions if function["name"] in shown],
                "answers": calls,
                "scenario": {"services": names, "configs": configs, "earlier_calls": list(earlier_calls)},
            }
        for call in calls:
            call_id = f"call{len(history)}"
            history.append({"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": call}]})
            history.append({"role": "tool", "tool_call_id": call_id, "content": services.replay(call)})
        earlier_calls += calls
