"""The study's services. Each has records, a tool that finds one by name, and a tool that changes it."""

from typing import Any, NamedTuple

_NUMBERS = ["two", "three", "four", "five", "six", "seven", "eight", "nine"]


class Argument(NamedTuple):
    name: str
    schema: dict[str, Any]
    phrases: list[tuple[Any, str]]  # A value, and how a user asks for it.


class Domain(NamedTuple):
    noun: str
    verb: str
    arguments: list[Argument]

    @property
    def prefix(self) -> str:
        return self.noun[:2].upper()

    @property
    def tools(self) -> list[dict[str, Any]]:
        reference = {"id": {"type": "string", "pattern": f"^{self.prefix}[0-9]+$"}}
        signatures = {
            f"find_{self.noun}": {"name": {"type": "string"}},
            f"{self.verb}_{self.noun}": reference | {argument.name: argument.schema for argument in self.arguments},
        }
        tools = []
        for name, properties in signatures.items():
            schema = {"type": "object", "properties": properties, "required": list(properties)}
            tools.append({"type": "function", "function": {"name": name, "parameters": schema}})
        return tools


def choice(name: str, phrase: str, **words: str) -> Argument:
    """Users say a value itself, or one of two other words for it."""
    phrases = [(value, phrase.format(word)) for value, others in words.items() for word in (value, *others.split(", "))]
    return Argument(name, {"enum": list(words)}, phrases)


def count(name: str, phrase: str) -> Argument:
    phrases = [(value, phrase.format(word)) for value, text in enumerate(_NUMBERS, 2) for word in (value, text)]
    return Argument(name, {"type": "integer"}, phrases)


def switch(name: str, on: str, off: str) -> Argument:
    return Argument(name, {"type": "boolean"}, [(True, on), (False, off)])


# fmt: off
TRAINED = [
    Domain("ticket", "update", [
        choice("priority", "{} priority", low="minor, trivial", normal="regular, ordinary", high="urgent, critical"),
        count("days", "a deadline of {} days")]),
    Domain("parcel", "ship", [
        choice("speed", "{} delivery", economy="cheap, budget", standard="usual, regular", express="fast, rush"),
        switch("insured", "insurance", "no insurance")]),
    Domain("report", "schedule", [
        choice("period", "a run every {}", day="morning, night", week="Monday, Friday", month="30 days, four weeks"),
        count("pages", "at most {} pages"), switch("charts", "charts", "no charts")]),
    Domain("folder", "share", [
        choice("role", "{} access", viewer="read-only, viewing", editor="write, editing", owner="full, admin"),
        count("weeks", "an expiry after {} weeks")]),
]
DEVELOPMENT = [
    Domain("room", "book", [count("guests", "{} guests"),
        choice("slot", "the {} slot", morning="breakfast, early", afternoon="lunch, midday", evening="dinner, late")]),
    Domain("backup", "run", [
        choice("scope", "a {} copy", full="complete, whole", partial="limited, selective"),
        switch("encrypted", "encryption", "no encryption")]),
]
HELD_OUT = [
    Domain("seat", "reserve", [
        choice("cabin", "the {} cabin", economy="cheapest, coach", business="executive, corporate", first="top, best"),
        count("bags", "{} bags")]),
    Domain("alert", "configure", [
        choice("channel", "notice by {}", email="mail, inbox", sms="text, text message", phone="voice, a call"),
        switch("repeat", "reminders", "no reminders")]),
    Domain("invoice", "pay", [count("parts", "{} instalments"),
        choice("method", "payment by {}", card="Visa, credit", transfer="wire, bank", cash="coins, banknotes")]),
    Domain("server", "resize", [
        choice("tier", "the {} tier", small="tiny, smallest", medium="middle, average", large="big, biggest"),
        count("cores", "{} cores"), switch("restart", "a restart", "no restart")]),
]
# fmt: on
