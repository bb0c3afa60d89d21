"""The environment for BFCL's tasks. BFCL's checkers give the reward, and its gold answers give the hints."""

from typing import Any

from benchmarks.bfcl.package import Json, Services, as_tool, calls_are_right
from rwx_lightning.sessions.values import json_object

_OMITTED = ""  # Among an argument's accepted values, this says that it may be left out.


def _calls_of(turn: Json) -> list[Json]:
    functions = [call["function"] for call in turn.get("tool_calls", [])]
    return [{"name": function["name"], "arguments": json_object(function["arguments"])} for function in functions]


class Bfcl:
    """A single-turn task is scored on its calls. A user turn of a multi-turn task is scored on what its calls do."""

    def reset(self, prompt: list[Json], functions: list[Json], **task: Any) -> None:
        self._first_turn = len(prompt)
        self._functions = functions
        self._task: _SingleTurn | _UserTurn
        if "scenario" in task:
            self._task = _UserTurn(task["answers"], **task["scenario"])
        else:
            self._task = _SingleTurn(functions, task["answers"], task["category"])

    def get_reward(self, messages: list[Json]) -> float:
        return float(self._task.is_solved(messages[self._first_turn :]))

    def _get_tools(self) -> list[Json]:
        return [as_tool(function) for function in self._functions]

    def _call_tool(self, name: str, arguments: Json) -> str:
        return self._task.call(name, arguments)

    def _get_feedback(self, messages: list[Json]) -> Json | None:
        played = messages[self._first_turn :]
        if not played or self._task.is_solved(played):
            return None
        mistake = self._task.first_mistake(played)
        if mistake is None:
            return None
        index, right_calls = mistake
        return {"turn": self._first_turn + index, "right_calls": right_calls}


class _SingleTurn:
    """Its functions have no code, so a call only gets a receipt."""

    def __init__(self, functions: list[Json], answers: list[Json], category: str) -> None:
        self._functions = functions
        self._answers = answers
        self._category = category

    def call(self, name: str, arguments: Json) -> str:
        return "Received."

    def is_solved(self, played: list[Json]) -> bool:
        calls = _calls_of(played[0]) if played else []
        if any(call["arguments"] is None for call in calls):
            return False
        written = [{call["name"]: call["arguments"]} for call in calls]
        return calls_are_right(self._functions, written, self._answers, self._category)

    def first_mistake(self, played: list[Json]) -> tuple[int, list[Json]]:
        """The right calls that are nearest to the turn's: in its order, and with every value that was accepted."""
        unanswered = list(self._answers)
        right_calls = []
        for call in _calls_of(played[0])[: len(unanswered)]:
            answer = max(unanswered, key=lambda answer: (call["name"] in answer, len(self._accepted(call, answer))))
            unanswered.remove(answer)
            right_calls.append(self._nearest_right_call(call, answer))
        right_calls += [self._nearest_right_call({"arguments": {}}, answer) for answer in unanswered]
        return 0, right_calls

    def _accepted(self, call: Json, answer: Json) -> Json:
        """The call's arguments that the checker accepts, each tried on its own."""
        ((name, values),) = answer.items()
        function = self._function(name)
        lenient = [function | {"parameters": function["parameters"] | {"required": []}}]
        accepted = {}
        for key, value in (call["arguments"] or {}).items():
            if key in values and calls_are_right(lenient, [{name: {key: value}}], [{name: {key: values[key]}}], ""):
                accepted[key] = value
        return accepted

    def _nearest_right_call(self, call: Json, answer: Json) -> Json:
        ((name, values),) = answer.items()
        accepted = self._accepted(call, answer)
        given = call["arguments"] or {}
        required = self._function(name)["parameters"]["required"]
        arguments = {}
        for key in dict.fromkeys([*given, *values]):
            if key in accepted:
                arguments[key] = accepted[key]
            elif key in values and (key in required or _OMITTED not in values[key]):
                arguments[key] = _first_value(values[key])
        return {"name": name, "arguments": arguments}

    def _function(self, name: str) -> Json:
        return next(function for function in self._functions if function["name"] == name)


def _first_value(accepted: Any) -> Any:
    """Inside an object too, each key has a list of accepted values."""
    if not isinstance(accepted, list):
        return accepted
    return _plain(next((value for value in accepted if value != _OMITTED), _OMITTED))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _first_value(accepted) for key, accepted in value.items() if accepted != [_OMITTED]}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value


class _UserTurn:
    """The services start as the gold history left them."""

    def __init__(self, gold_calls: list[Json], services: list[str], configs: Json, earlier_calls: list[Json]) -> None:
        self._gold_calls = gold_calls
        self._first_result = len(earlier_calls)
        self._played = Services(services, configs)
        self._gold = Services(services, configs)
        for call in earlier_calls:
            self._played.replay(call)
        for call in earlier_calls + gold_calls:
            self._gold.replay(call)

    def call(self, name: str, arguments: Json) -> str:
        return self._played.call(name, arguments)

    def is_solved(self, played: list[Json]) -> bool:
        return self._played.match(self._gold, self._first_result)

    def first_mistake(self, played: list[Json]) -> tuple[int, list[Json]] | None:
        """The first turn that leaves the gold calls."""
        remaining = self._gold_calls
        for index, turn in enumerate(played):
            if turn["role"] != "assistant" or not remaining:
                continue
            calls = _calls_of(turn)
            right_calls = remaining[: max(1, len(calls))]
            if calls != right_calls:
                return index, right_calls
            remaining = remaining[len(calls) :]
        return None
