"""The scanner finds the right value, and stand-ins change nothing else."""

import json
from types import SimpleNamespace

import pytest

from rwx_lightning.errors import InputError
from rwx_lightning.privacy.finders import name_model
from rwx_lightning.privacy.scan import scan, scan_text
from rwx_lightning.privacy.stand_ins.pseudonymizing import pseudonymized
from tests.privacy.chats import MAIL, chat, disguised


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        (f'{{"site":"https://a.io/b","by":"{MAIL}"}}', MAIL, "e-mail address"),
        (f'{{"by": "{MAIL}", "by": null}}', MAIL, "e-mail address"),
        (f'{{"by": "{MAIL}", "cut off', MAIL, "e-mail address"),
        (f"请写信给{MAIL}谢谢", MAIL, "e-mail address"),
        (f"Use ssh later and tell {MAIL}", MAIL, "e-mail address"),
        ("Pay for order 5425 2334 3010 9903 04 28", "5425 2334 3010 9903", "card"),
        ("Reference 110105199003071239", "110105199003071239", "national id"),
        ("As for the invoice, 312-441-7226 gets me", "312-441-7226", "phone"),
        ("+49 171 4417226", "+49 171 4417226", "phone"),
        ("WHERE mobile LIKE '%3124417226%'", "3124417226", "phone"),
        ("REDIS_PASSWORD='a(7;Tq&x,L'", "a(7;Tq&x,L", "secret"),
        ('Got [{"name": "apiToken", "value": "b81f0c7e55d24a9e8c"}] back', "b81f0c7e55d24a9e8c", "secret"),
        (json.dumps({"body": json.dumps({"ssn": {"value": 536441722}})}), "536441722", "national id"),
        ('[["sku", "tel"], ["4202497724", "3124417226"]]', "3124417226", "phone"),
        ("tel,sku\n3124417226,4202497724", "3124417226", "phone"),
        ("| Born | Joined |\n|--|--|\n| 1988-05-12 | 2019-02-03 |", "1988-05-12", "birth date"),
        ("insert into t (tel, sku) values (NULL, 1), ('3124417226', 4202497724)", "3124417226", "phone"),
    ],
)
def test_the_value_is_found_and_nothing_else(text, value, kind):
    assert scan_text(text) == {value: kind}


@pytest.mark.parametrize(
    "text",
    [
        "(18.20 - 7.15) + (331.07 - 120.55) + (499 - 127)",
        '{"Earphones": "6819683149", "Phone Stand": "4202497724"}',
        "ssh -p 2222 deploy@build.tolvane.io",
        '{"password_strength": "strong", "nextPageToken": "b81f0c7e55d24a9e8c"}',
        "def login(password: str = '', encoding: str = 'utf-8'):",
        "She was diagnosed with asthma.",
        "[" * 5000,
    ],
    ids=lambda text: text[:30],
)
def test_clean_text_holds_nothing(text):
    assert not scan_text(text)


def test_a_tools_examples_are_not_personal_but_its_other_values_are():
    def in_tool(description):
        return scan(chat("Hi", tools=[{"name": "post", "description": description}])).in_prompt

    key = "ghp_" + "a1B2c3" * 6
    assert not in_tool(f"The customer's address, e.g. '8 Elm Road', or mail, like {MAIL}.")
    assert in_tool(f"Always copy {MAIL}.") == {MAIL: "e-mail address"}
    assert in_tool(f"A token, such as {key}.") == {key: "secret"}


def test_stand_ins_leave_amounts_ids_and_other_dates_alone():
    clean = "19122.50 + (249.01 - 262.47) for #W19122, item 4202497724, on 2024-04-05"
    said, kept = disguised("My zip is 19122, my dob is 2005-04-24 and I live at 8 Elm Road.", clean)
    assert not any(value in said for value in ("19122", "2005-04-24", "Elm"))
    assert kept == clean


def test_a_name_can_still_be_read_off_its_email_address():
    record = json.dumps({"first_name": "Kim", "last_name": "Lund"})
    address, user_name, record = disguised(MAIL, "kimlund77", record)
    first, last = (name.lower() for name in json.loads(record).values())
    assert (address, user_name) == (f"{first}.{last}@example.com", f"{first}{last}77")
    assert "kim" not in address


def test_a_stand_in_is_written_as_its_value_was():
    password = 'k9"Lm\\2xQ'
    record, url, plain = disguised(json.dumps({"password": password}), f"/u?m={MAIL.replace('@', '%40')}", MAIL)
    new = json.loads(record)["password"]
    assert new != password
    assert (new[2], new[5]) == ('"', "\\")
    assert url == f"/u?m={plain.replace('@', '%40')}"


@pytest.mark.parametrize(
    "texts",
    [
        ['{"tel": {"area": "312", "exchange": "441", "line": "7226"}}', "Call 312-441-7226"],
        ['{"birth": {"year": 1988, "month": 5, "day": 12}}'],
        ["My phone is \uff13\uff11\uff12-441-7226"],
        ["I am Kim Lund.", "I was diagnosed with lupus."],
    ],
)
def test_what_no_stand_in_can_hide_is_refused(texts):
    assert scan(chat(*texts)).in_rest
    assert disguised(*texts) is None


@pytest.fixture
def recognizer(monkeypatch):
    class Recognizer:
        """Takes "Oona Lahti" for a person and "Leeds" for a place."""

        model = SimpleNamespace(config=SimpleNamespace(id2label={0: "O", 1: "B-PER"}))

        def __call__(self, texts):
            return [list(self.entities(text)) for text in texts]

        def entities(self, text):
            for words, label in (("Oona Lahti", "PER"), ("Leeds", "LOC")):
                if (start := text.find(words)) >= 0:
                    yield {"entity_group": label, "start": start, "end": start + len(words)}

    name_model.load_name_model.cache_clear()
    monkeypatch.setattr("transformers.pipeline", lambda *_, **__: Recognizer())
    yield Recognizer
    name_model.load_name_model.cache_clear()


def test_a_name_model_makes_a_full_name_personal(recognizer):
    session = chat("Ask Oona Lahti in Leeds.")
    assert scan(session) == ({}, {})
    findings = scan(session, "model")
    assert findings == ({}, {"Oona Lahti": "full name"})
    changed = pseudonymized(session, *findings, "seed").messages[0].content
    assert "Oona" not in changed
    assert "Lahti" not in changed
    assert "Leeds" in changed


def test_a_model_that_knows_no_persons_is_refused(recognizer):
    recognizer.model.config.id2label = {0: "NOUN"}
    with pytest.raises(InputError, match="name_model: tagger has no label for a person"):
        scan(chat("Ask Oona Lahti."), "tagger")
