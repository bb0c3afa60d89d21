"""Which calls are accepted in place of a mistake."""

import json

import pytest

from rwx_lightning.hints import acceptance
from rwx_lightning.hints.acceptance import Mistake
from rwx_lightning.sessions.schema import Function, Session
from rwx_lightning.tool_calls.suppliers import Suppliers
from tests.samples import (
    session,
    user,
)
from tests.tickets import FIND, TOOLS, ticket, update


@pytest.mark.parametrize(
    ("written", "objection"),
    [
        ({"id": "TI7", "priority": "high"}, None),
        ({"id": "TI7", "priority": "urgent"}, acceptance.BREAKS_SCHEMA),
        ({"id": "TI7", "priority": "high", "note": "x"}, acceptance.BREAKS_SCHEMA),
        ({"id": "TI[0-9]", "priority": "high"}, acceptance.BREAKS_SCHEMA),
        ({"id": "TI123", "priority": "high"}, acceptance.INVENTS),
        ({"id": "TI7", "priority": "low"}, acceptance.CONTRADICTS),
    ],
)
def test_objections(written, objection):
    mistake = Mistake(Session.model_validate(ticket("s", recovers=True)), 3, Suppliers())
    assert mistake.objection([Function(name="update_ticket", arguments=json.dumps(written))]) == objection


def test_the_failed_call_again_and_a_name_that_nobody_gave():
    logged = Session.model_validate(
        session("s", user('Close "north plan".'), *FIND, *update("low", "Locked"), tools=TOOLS)
    )
    mistake = Mistake(logged, 3, Suppliers([logged, logged]))
    assert mistake.objection([logged.messages[3].tool_calls[0].function]) == acceptance.REPEATS
    assert mistake.objection([Function(name="find_ticket", arguments='{"name": "North Plan"}')]) is None
    assert mistake.objection([Function(name="find_ticket", arguments='{"name": "example"}')]) == acceptance.INVENTS


@pytest.mark.parametrize(
    ("arguments", "objection"),
    [
        ({"target": {"id": "TI7"}}, None),
        ({"target": [{"id": "ZZ999"}]}, acceptance.INVENTS),
        ({"row_id": 42}, acceptance.INVENTS),
        ({"id": "..."}, acceptance.INVENTS),
    ],
)
def test_an_id_of_any_form_must_be_in_the_conversation(arguments, objection):
    mistake = Mistake(Session.model_validate(ticket("s") | {"tools": [{"name": "update_ticket"}]}), 3, Suppliers())
    assert mistake.objection([Function(name="update_ticket", arguments=json.dumps(arguments))]) == objection
