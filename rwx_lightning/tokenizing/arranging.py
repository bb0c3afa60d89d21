"""Fit a session's messages to a template, so that no turn is trained after a history that hides or misplaces one."""

from functools import cache, cached_property
from itertools import combinations, groupby, takewhile
from typing import NamedTuple

from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, ChatMessage, example_call, example_result, example_turn
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError


class Arrangement(NamedTuple):
    """A session's messages as the template is given them."""

    messages: list[ChatMessage]  # They stop before the first that the template cannot show in its place.
    merged: int  # How many system messages went into the first, and so how far each turn has moved up.

    @property
    def shown(self) -> int:
        """How many of the session's messages are in `messages`."""
        return len(self.messages) + self.merged


class Arranger:
    """Joins opening system messages, orders parallel results, and cuts a session short, each only where it must.

    A session that the template shows faithfully passes unchanged.
    """

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._shows_pairing = cache(self._try_pairing)

    def arrange(self, messages: list[ChatMessage]) -> Arrangement:
        prompts = list(takewhile(lambda message: message["role"] == "system", messages))
        merged = 0
        if len(prompts) > 1 and not self._shows_two_prompts:
            merged = len(prompts) - 1
            content = "\n\n".join(prompt["content"] for prompt in prompts)
            messages = [prompts[0] | {"content": content}, *messages[len(prompts) :]]
        messages = self._with_results_in_order(messages)
        length = min(self._first_hidden(messages), self._first_misplaced(messages))
        return Arrangement(messages[:length], merged)

    def _rendering(self, messages: list[ChatMessage]) -> str:
        """Empty if the template refuses the messages."""
        try:
            return self._template.render(messages, prompt=True)
        except TemplateError:
            return ""

    @cached_property
    def _shows_two_prompts(self) -> bool:
        prompts = [{"role": "system", "content": content} for content in ("Zfirst", "Zsecond")]
        text = self._rendering([*prompts, EXAMPLE_REQUEST])
        return "Zfirst" in text and "Zsecond" in text

    def _try_pairing(self, is_same_tool: bool, are_results_named: bool) -> bool:
        """Whether the rendering tells which of two calls a result answers: by an id, a name or an order of its own.

        The same two results are rendered twice, and the second time each answers the other call.
        """
        second_tool = "first" if is_same_tool else "second"
        north = example_call(self._template.arguments('{"key": "north"}'), "first")
        south = example_call(self._template.arguments('{"key": "south"}'), second_tool)
        renderings = set()
        for north_id, south_id in (("callone00", "calltwo00"), ("calltwo00", "callone00")):
            calls = [north | {"id": north_id}, south | {"id": south_id}]
            answered = sorted(calls, key=lambda call: call["id"])
            results = [example_result(call, f"Zresult{number}") for number, call in enumerate(answered)]
            if not are_results_named:
                for result in results:
                    del result["name"]
            renderings.add(self._rendering([EXAMPLE_REQUEST, example_turn(*calls), *results]))
        return len(renderings) > 1

    def _can_be_mistaken(self, result: ChatMessage, its_call: ChatMessage, other_call: ChatMessage) -> bool:
        """Whether the model could take `result` for the answer to `other_call`."""
        is_same_tool = its_call["function"]["name"] == other_call["function"]["name"]
        return not self._shows_pairing(is_same_tool, "name" in result)

    def _with_results_in_order(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        ordered: list[ChatMessage] = []
        calls: list[ChatMessage] = []  # Of the message before the run.
        for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
            if are_results and len(calls) > 1:
                ordered += self._in_call_order(list(run), calls)
            else:
                ordered += run
            calls = ordered[-1].get("tool_calls", [])
        return ordered

    def _in_call_order(self, results: list[ChatMessage], calls: list[ChatMessage]) -> list[ChatMessage]:
        """Parallel calls finish in any order, and with no id to go by the model can only pair them by place."""
        places = {call["id"]: place for place, call in enumerate(calls)}
        if not all(result.get("tool_call_id") in places for result in results):
            return results

        def place(result: ChatMessage) -> int:
            return places[result["tool_call_id"]]

        ordered = sorted(results, key=place)
        if ordered == results:
            return results
        for early, late in combinations(results, 2):
            is_swapped = place(early) > place(late)
            if is_swapped and self._can_be_mistaken(early, calls[place(early)], calls[place(late)]):
                return ordered
        return results

    def _first_misplaced(self, messages: list[ChatMessage]) -> int:
        """The first result that stands where another call's is expected, because that one is late or missing."""
        calls_by_id: dict[str | None, ChatMessage] = {}
        waiting: list[ChatMessage] = []  # The latest turn's calls that have no result yet.
        answered: set[str] = set()  # Since that turn.
        for index, message in enumerate(messages):
            if "tool_calls" in message:
                waiting = message["tool_calls"]
                answered = set()
                calls_by_id |= {call["id"]: call for call in waiting}
            call = calls_by_id.get(message.get("tool_call_id"))
            if call is None or call["id"] in answered or not waiting:
                continue
            expected = waiting[0]
            if call["id"] != expected["id"] and self._can_be_mistaken(message, call, expected):
                return index
            answered.add(call["id"])
            waiting = [other for other in waiting if other["id"] != call["id"]]
        return len(messages)

    def _first_hidden(self, messages: list[ChatMessage]) -> int:
        """The first message that the template leaves out.

        Choosing the template has checked each role in its usual place. Only a message in another place is tried here:
        a system message after the first, or a result that does not follow its call.
        """
        calls: list[ChatMessage] = []  # Of the latest message that is not a result.
        for index, message in enumerate(messages):
            if message["role"] == "tool":
                is_usual = any(call["id"] == message.get("tool_call_id") for call in calls)
            else:
                is_usual = message["role"] != "system" or index == 0
                calls = message.get("tool_calls", [])
            if not (is_usual or self._is_shown(messages, index)):
                return index
        return len(messages)

    def _is_shown(self, messages: list[ChatMessage], index: int) -> bool:
        """Only the stretch from the turn before the message is rendered, so a long session costs no more."""
        start = index
        while start > 0 and messages[start]["role"] != "assistant":
            start -= 1
        stop = index
        while stop < len(messages) and messages[stop]["role"] != "assistant":
            stop += 1
        stretch = messages[start:stop]
        stretch[index - start] = messages[index] | {"content": "Zshown"}
        if start > 0:  # Many templates refuse a conversation that starts with a turn.
            stretch.insert(0, EXAMPLE_REQUEST)
        return "Zshown" in self._rendering(stretch)
