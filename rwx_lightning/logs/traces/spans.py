"""Turn spans into calls to the model and statuses of tools, whichever tracing product recorded them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, carries_opt_out, opts_out
from rwx_lightning.logs.providers import payloads, printed
from rwx_lightning.logs.providers.bodies import call_of
from rwx_lightning.logs.traces import conventions
from rwx_lightning.logs.unread import Unread
from rwx_lightning.logs.untrained import note_ending
from rwx_lightning.sessions.calls import Call, ToolStatus, Trace
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json
from rwx_lightning.sessions.values import RecordError, decoded, take

_JSON_FORMAT_KEYS = ("response_format", "response_schema", "responseSchema", "output_format")
# "None" is the text of a turn that had only calls.
_NOTHING: tuple[Any, ...] = (None, "", "{}", "[]", "None", "null", [], {})


@dataclass
class Span:
    """One step of a trace: OpenTelemetry's span, Langfuse's observation or LangSmith's run."""

    trace: str
    id: str | None = None
    parent: str | None = None
    time: Any = None
    session: str | None = None
    has_failed: bool | None = None  # None means that no status was recorded.
    attributes: Json = field(default_factory=dict)
    may_be_call: bool = True  # False if the product knows that the step is something else.
    is_summary: bool = False
    # The rest is what a product keeps of a call beside the attributes.
    input: Any = None
    output: Any = None
    parameters: Json = field(default_factory=dict)  # The request's settings, which may include `tools`.
    usage: Any = None
    ending: Any = None
    fields: Json = field(default_factory=dict)  # Of the session.


def read_spans(spans: list[Span]) -> Iterator[Call | Trace | ToolStatus | Unread]:
    """What the spans of one record say of the model and of its tools."""
    spans_by_id = {(span.trace, span.id): span for span in spans if span.id}
    attempts: list[tuple[Span, Call | Unread]] = []
    for span in spans:
        call_id = conventions.tool_call_id(span.attributes)
        if call_id and span.has_failed is not None:
            yield ToolStatus(span.trace, call_id, span.has_failed, span.time)
        if span.may_be_call:
            attempt = _attempt(span, spans_by_id.get((span.trace, span.parent or "")))
            if attempt:
                attempts.append((span, attempt))

    attempts = list(_without_broken_turns(attempts))
    faithful = [span for span, attempt in attempts if isinstance(attempt, Call) and not attempt.is_summary]
    wrappers = _spans_around(faithful, spans_by_id)
    traces_with_calls = {span.trace for span in faithful}
    for span, attempt in attempts:
        is_needless_summary = span.is_summary and span.trace in traces_with_calls
        is_wanted = not (is_needless_summary or (span.trace, span.id) in wrappers)
        if is_wanted:
            yield attempt
        is_read = is_wanted and isinstance(attempt, Call)
        if not is_read and _opts_out(attempt):  # That still holds for the calls that are read.
            yield Trace(span.trace, span.session, {OPTED_OUT: True})


def _without_broken_turns(attempts: list[tuple[Span, Call | Unread]]) -> Iterator[tuple[Span, Call | Unread]]:
    """Where each block of a turn may be a span, a lost one could leave a turn that announces a call and makes none."""
    broken = {(span.trace, span.parent) for span, attempt in attempts if isinstance(attempt, Unread)}
    for span, attempt in attempts:
        is_doubtful = (span.trace, span.parent) in broken and conventions.may_be_one_block(span.attributes)
        if is_doubtful and isinstance(attempt, Call):
            logged: Json = {"trace": span.trace, "span": span.id, "inputs": [span.input], "outputs": [span.output]}
            if carries_opt_out(attempt):
                logged[OPTED_OUT] = True
            yield span, Unread("the turn may be spread over several spans, of which some cannot be read", logged)
        else:
            yield span, attempt


def _opts_out(attempt: Call | Unread) -> bool:
    if isinstance(attempt, Unread):
        return opts_out(attempt.logged)
    return carries_opt_out(attempt)


def _spans_around(calls: list[Span], spans_by_id: dict[tuple[str, str], Span]) -> set[tuple[str, str | None]]:
    """With two instrumentations, a call has two spans, one inside the other. The inner one is nearer to the model."""
    around: set[tuple[str, str | None]] = set()
    for span in calls:
        while span.parent and (span.trace, span.parent) not in around:
            parent = spans_by_id.get((span.trace, span.parent))
            if parent is None or conventions.tool_call_id(parent.attributes):  # A tool's call is one of its own.
                break
            around.add((span.trace, span.parent))
            span = parent
    return around


def _attempt(span: Span, parent: Span | None) -> Call | Unread | None:
    """The call that the span records. None means that it has no messages."""
    inputs = _copies(span.input, conventions.inputs(span.attributes))
    outputs = _copies(span.output, conventions.outputs(span.attributes))
    if not (inputs or outputs):
        return None
    # A prompt that was joined into one text has lost its tools, so any other record of the call is better.
    is_joined_text = bool(inputs) and printed.is_dialogue(inputs[0])
    # Google's kit logs a call in its own terms, and the provider's span inside it may be in another record.
    is_kits_copy = span.input is None and conventions.KIT_REQUEST in span.attributes
    span.is_summary |= is_joined_text or is_kits_copy or conventions.is_around_the_model(span.attributes)
    try:
        return _call(span, parent, inputs, outputs)
    except RecordError as error:
        reason = str(error)
    except (KeyError, TypeError, AttributeError, IndexError):
        reason = "a field of the call is missing, or has the wrong type"
    return Unread(reason, {"trace": span.trace, "span": span.id, "inputs": inputs, "outputs": outputs})


def _copies(beside_attributes: Any, in_attributes: Iterable[Any]) -> list[Any]:
    """The copies of an input or an output that hold something. Plain text says the least, and so comes last."""
    copies = [copy for copy in (beside_attributes, *in_attributes) if copy not in _NOTHING]
    return sorted(copies, key=lambda copy: isinstance(copy, str) and not copy.lstrip('" \n').startswith(("{", "[")))


def _first_recognised(copies: list[Any], recognise: Callable[[Any], Any]) -> Any:
    errors = []
    for copy in copies:
        try:
            return recognise(copy)
        except RecordError as error:
            errors.append(error)
    raise errors[0]


def _call(span: Span, parent: Span | None, inputs: list[Any], outputs: list[Any]) -> Call:
    if not inputs:
        raise RecordError("the input was not logged")
    attributes = span.attributes
    request = _first_recognised(inputs, payloads.as_request)
    response = None
    if outputs:
        recognise = partial(payloads.as_response, json_was_asked_for=_asks_for_json(span, request))
        response = _first_recognised(outputs, recognise)

    call = call_of(request, response)
    if not span.is_summary:
        _mask_scratchpad(call.messages)
    _add_instructions(call, span, parent)
    call.tools = call.tools or take(span.parameters, "tools", "functions") or conventions.tools(attributes)
    call.fields |= {"model": conventions.model(attributes) or call.fields.get("model")} | span.fields
    call.trace = span.trace
    call.time = span.time
    call.session = span.session or call.session
    call.id = call.id or attributes.get("gen_ai.response.id")
    call.previous = call.previous or conventions.previous_response(attributes)
    call.is_summary = span.is_summary
    if call.reply:
        turn = call.reply[-1]
        note_ending(turn, span.ending, conventions.ending(attributes), "error" if span.has_failed else None)
        usage = span.usage or conventions.usage(attributes)
        if usage:
            turn.setdefault("usage", usage)
    return call


def _mask_scratchpad(messages: list[Json]) -> None:
    """Turns that end a request were put together by the framework. BeeAI pastes each tool's result into one."""
    for message in reversed(messages):
        if message.get("role") != "assistant":
            return
        message["weight"] = 0


def _asks_for_json(span: Span, request: Json) -> bool:
    """Only then can an object that no API would return be taken for the model's own answer."""
    formats = [settings.get(key) for settings in (request, span.parameters) for key in _JSON_FORMAT_KEYS]
    has_format = any(decoded(asked) != {"type": "text"} for asked in formats if asked)
    return has_format or conventions.asks_for_json(span.attributes)


def _add_instructions(call: Call, span: Span, parent: Span | None) -> None:
    """The system prompt may be an attribute of the call's span or, failing that, of the agent's span around it."""
    opening = call.messages[0] if call.messages else {}
    instructions = decoded(span.attributes.get(conventions.INSTRUCTIONS))
    if opening.get("role") in PROMPT_ROLES:
        if instructions in (opening.get("parts"), opening.get("content")):
            return
    elif parent and not instructions:
        instructions = decoded(parent.attributes.get(conventions.INSTRUCTIONS))
    if instructions:
        call.messages.insert(0, {"role": "system", "content": instructions})
