"""Fit a session's messages to a template, so that no turn is trained after a history that hides or misplaces one."""

from functools import cache, cached_property
from itertools import combinations, groupby, takewhile
from typing import NamedTuple

from rwx_lightning.tokenizing.template import (
    EXAMPLE_REQUEST,
    ChatMessage,
    ChatTemplate,
    TemplateError,
    example_call,
    example_result,
    example_turn,
)


class Arrangement(NamedTuple):
    messages: list[ChatMessage]  # They stop before the first that the template cannot show in its place.
    merged: int  # How many system messages went into the first, and so how far each turn has moved up.


class Arranger:
    """A session that the template shows faithfully passes unchanged."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._shows_pairing = cache(self._try_pairing)

    def arrange(self, messages: list[ChatMessage]) -> Arrangement:
        prompts = list(takewhile(lambda message: message["role"] == "system", messages))
        merged = 0
        if len(prompts) > 1 and not self._shows_two_prompts:
            merged = len(prompts) - 1
            prompt = prompts[0] | {"content": "\n\n".join(prompt["content"] for prompt in prompts)}
            messages = [prompt, *messages[len(prompts) :]]
        messages = self._with_results_in_order(messages)
        length = min(self._first_hidden(messages), self._first_misplaced(messages))
        return Arrangement(messages[:length], merged)

    def _rendering(self, messages: list[ChatMessage]) -> str:
        try:
            return self._template.render(messages, prompt=True)
        except TemplateError:
            return ""

    @cached_property
    def _shows_two_prompts(self) -> bool:
        prompts = [{"role": "system", "content": content} for content in ("Zfirst", "Zsecond")]
        text = self._rendering([*prompts, EXAMPLE_REQUEST])
        return "Zfirst" in text and "Zsecond" in text

    def _try_pairing(self, is_one_tool: bool, are_results_named: bool) -> bool:
        """Whether the rendering tells which of two calls a result answers: by an id, a name or an order of its own."""
        names = ("first", "first" if is_one_tool else "second")
        arguments = [self._template.arguments(f'{{"key": "{value}"}}') for value in ("north", "south")]
        renderings = set()
        for ids in (("callone00", "calltwo00"), ("calltwo00", "callone00")):
            calls = [example_call(arguments[n], names[n]) | {"id": ids[n]} for n in (0, 1)]
            answered = sorted(calls, key=lambda call: call["id"])
            results = [example_result(call, f"Zresult{n}") for n, call in enumerate(answered)]
            if not are_results_named:
                results = [{key: result[key] for key in result if key != "name"} for result in results]
            renderings.add(self._rendering([EXAMPLE_REQUEST, example_turn(*calls), *results]))
        return len(renderings) > 1

    def _can_be_mistaken(self, result: ChatMessage, own_call: ChatMessage, other_call: ChatMessage) -> bool:
        is_one_tool = own_call["function"]["name"] == other_call["function"]["name"]
        return not self._shows_pairing(is_one_tool, "name" in result)

    def _with_results_in_order(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        ordered: list[ChatMessage] = []
        for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
            messages_of_run = list(run)
            calls = ordered[-1].get("tool_calls", []) if ordered else []
            if are_results and len(calls) > 1:
                messages_of_run = self._in_call_order(messages_of_run, calls)
            ordered += messages_of_run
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
        swapped = ((early, late) for early, late in combinations(results, 2) if place(early) > place(late))
        is_unclear = any(self._can_be_mistaken(one, calls[place(one)], calls[place(other)]) for one, other in swapped)
        return ordered if is_unclear else results

    def _first_misplaced(self, messages: list[ChatMessage]) -> int:
        """The first result that stands where another call's is expected, because that one is late or missing."""
        known: dict[str | None, ChatMessage] = {}
        waiting: list[ChatMessage] = []
        answered: set[str] = set()
        for index, message in enumerate(messages):
            if "tool_calls" in message:
                waiting, answered = message["tool_calls"], set()
                known |= {call["id"]: call for call in waiting}
            call = known.get(message.get("tool_call_id"))
            if call is None or call["id"] in answered or not waiting:
                continue
            if call["id"] != waiting[0]["id"] and self._can_be_mistaken(message, call, waiting[0]):
                return index
            answered.add(call["id"])
            waiting = [other for other in waiting if other["id"] != call["id"]]
        return len(messages)

    def _first_hidden(self, messages: list[ChatMessage]) -> int:
        """Every template is checked on the usual places of each role. A message in another place is tried here."""
        latest: ChatMessage = {}  # The latest message that is no result.
        for index, message in enumerate(messages):
            if message["role"] == "tool":
                is_usual = any(call["id"] == message.get("tool_call_id") for call in latest.get("tool_calls", ()))
            else:
                is_usual = message["role"] != "system" or index == 0
                latest = message
            if not (is_usual or self._is_shown(messages, index)):
                return index
        return len(messages)

    def _is_shown(self, messages: list[ChatMessage], index: int) -> bool:
        """Tried between the turns on either side of it, which keeps the cost apart from the session's length."""
        start = next((n for n in range(index, 0, -1) if messages[n]["role"] == "assistant"), 0)
        stop = next((n for n in range(index, len(messages)) if messages[n]["role"] == "assistant"), len(messages))
        opening = [EXAMPLE_REQUEST] if start else []
        marked = messages[index] | {"content": "Zshown"}
        return "Zshown" in self._rendering([*opening, *messages[start:index], marked, *messages[index + 1 : stop]])
