"""Sessions of a ticket service, and a teacher that does as its hint says."""

import json
import re

from rwx_lightning.generation import continuing
from tests.samples import answer, session, tiny_tokenizer, user

_ARGUMENTS = {
    "find_ticket": {"name": {"type": "string"}},
    "update_ticket": {
        "id": {"type": "string", "pattern": "^TI[0-9]+$"},
        "priority": {"enum": ["low", "normal", "high"]},
    },
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": own, "required": list(own)}}}
    for name, own in _ARGUMENTS.items()
]


def exchange(tool, arguments, result, failed=False):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return [
        answer(None, tool_calls=[{"id": "call00001", "type": "function", "function": function}]),
        {"role": "tool", "tool_call_id": "call00001", "content": result, "is_error": failed},
    ]


def update(priority, error=None, ticket_id="TI7"):
    return exchange("update_ticket", {"id": ticket_id, "priority": priority}, error or "saved", bool(error))


FIND = exchange("find_ticket", {"name": "north plan"}, '{"id": "TI7"}')


def ticket(name, request="Make it critical.", recovers=False, hint=None):
    """Message 3 asks for a priority that does not exist."""
    mistake, error = update("critical", "Error: bad priority")
    if hint:
        mistake |= {"is_bad_turn": True, "hint": hint, "faulty_span": "critical"}
    messages = [
        user(f'Find "north plan". {request}'),
        *FIND,
        mistake,
        error,
        *update("high") * recovers,
        answer("Done."),
    ]
    return session(name, *messages, outcome="success" if recovers else "failure", tools=TOOLS)


def flagged_by_rule(recorded, *wordings):
    labels = {"hint": wordings[0], "hint_candidates": wordings, "curation": [{"basis": "rule"}]}
    recorded["messages"][3] |= {"is_bad_turn": True, "faulty_span": "critical", **labels}
    return recorded


def scripted_teacher(monkeypatch):
    """It writes the priority that follows "Say", or else the first one listed. Returns the prompts that it is given."""
    tokenizer, prompts = tiny_tokenizer(), []

    def write(backbone, drafts, *_):
        for draft in drafts:
            prompts.append(prompt := tokenizer.decode(draft.prompt))
            value = re.search(r'(?:Say |Pick ")(\w+)', prompt)[1]
            draft.written = tokenizer.encode(f' "{value}"}}}}\n</tool_call><|im_end|>')

    monkeypatch.setattr(continuing, "write", write)
    return prompts
