"""A hint made by rule trains only if the hinted teacher writes an acceptable call."""

import json

import numpy as np
import pytest
import torch

from rwx_lightning import InputError
from rwx_lightning.generation import continuing
from rwx_lightning.generation.call_syntax import CallSyntax
from rwx_lightning.hints import acceptance
from rwx_lightning.hints.acceptance import Mistake
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.sessions.schema import Function, Session
from rwx_lightning.tokenizing.segments import SessionTokenizer, TokenSettings
from rwx_lightning.tool_calls.suppliers import Suppliers
from rwx_lightning.tool_calls.toolbox import Toolbox
from tests.commands import files, rows
from tests.harness import fit, turns_of
from tests.samples import answer, session, tiny_model, tiny_tokenizer, tokenizer_for, user, write
from tests.tickets import FIND, TOOLS, exchange, flagged_by_rule, scripted_teacher, ticket, update

SYNTAXES = "qwen2_5 qwen3 qwen3_5_think glm4moe glm5_2 llama3_1 gptoss gemma4 mistral_nemo lfm2_2_5 olmo3_instruct"


@pytest.mark.parametrize("name", SYNTAXES.split())
def test_calls_are_read_in_each_templates_syntax(name):
    tokenizer = tokenizer_for(name)
    sessions = SessionTokenizer(
        tokenizer,
        tokenizer.chat_template,
        TokenSettings(
            max_length=999,
            long="drop",
            template_kwargs={},
            hint_format="{hint}",
            earlier_hints=False,
            correct_reasoning=False,
            focus="turn",
        ),
    )
    arguments = {"id": "42", "note": "two words, or three", "days": 6, "urgent": True, "tags": ["a", "b"]}
    tools = Toolbox([{"name": "update_ticket", "parameters": {"properties": {"id": {"type": "string"}}}}])
    for calls in ([arguments], [{}], [arguments, {"days": 1}])[: 2 if name in ("llama3_1", "gptoss") else 3]:
        turn = answer(None, tool_calls=[exchange("update_ticket", own, "")[0]["tool_calls"][0] for own in calls])
        recorded = Session.model_validate(session("s", user("Go"), turn))
        text = tokenizer.decode(sessions.segments(recorded)[0].turns[0].targets)
        syntax = CallSyntax(sessions.renderer(recorded))
        read = [(call.name, json.loads(call.arguments)) for call in syntax.calls(text, tools)]
        assert read == [("update_ticket", own) for own in calls]
        if calls[0]:
            assert syntax.calls(text[: text.index("or three")], tools) is None
    assert syntax.calls("I cannot do that.", tools) == []


@pytest.mark.parametrize("model_type", ["llama", "mistral", "cohere", "qwen3_5_text"])
@pytest.mark.parametrize("max_tokens", [1, 10**6])
def test_continuing_writes_what_generate_does(device, model_type, max_tokens):
    model, draw = tiny_model(model_type).to(device), np.random.default_rng(0)
    shared = draw.integers(500, size=50, dtype=np.int32)
    prompts = [np.concatenate([shared[:cut], draw.integers(500, size=3, dtype=np.int32)]) for cut in (0, 20, 50, 50)]
    prompts += [shared[:30], prompts[1]]
    expected = [
        model.generate(torch.tensor([prompt.tolist()], device=device), max_new_tokens=7, do_sample=False)[
            0, -7:
        ].tolist()
        for prompt in prompts
    ]
    stop = expected[1][2]
    drafts = [continuing.Draft(prompt, {stop}, 7) for prompt in prompts]
    continuing.write(Backbone(model), drafts, max_tokens, lambda work: work())
    assert [draft.written for draft in drafts] == [
        tokens[: tokens.index(stop) + 1] if stop in tokens else tokens for tokens in expected
    ]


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


def test_train_keeps_the_first_wording_that_passes(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "rwx_lightning")
    prompts, tokenizer = scripted_teacher(monkeypatch), tiny_tokenizer()
    sessions = [
        flagged_by_rule(ticket("second"), "Say urgent.", "Say high."),
        flagged_by_rule(ticket("none", request="Make it top."), "Say urgent."),
        flagged_by_rule(ticket("first listed", request="Make it hot."), 'Pick "low", "normal" or "high".'),
        flagged_by_rule(ticket("recovers", recovers=True), "Say low.", "Say high."),
        ticket("by a person", request="Make it vital.", hint="Say urgent."),
    ]
    path, data = write(tmp_path, sessions), {"cache_dir": tmp_path / "cache", "sessions_per_step": 1}
    steps, module = fit(tiny_model(lora=True), tokenizer, path, data=data)

    assert "2 of 4 hints passed" in caplog.text
    assert "picks a value by its place in the list (1)" in caplog.text
    assert all(prompt.endswith('"priority":') for prompt in prompts)
    shown = [tokenizer.decode(turn.hinted_context) for turn in turns_of(module.trainer.datamodule) if turn.teacher]
    assert [text.partition("<hint>")[2].split("\n")[1] for text in shown] == ["Say high.", "Say high.", "Say urgent."]
    assert sum(metrics["train/mistakes"] for metrics in steps.metrics) == 3

    prompts.clear()
    baseline, _ = fit(tiny_model(lora=True), tokenizer, path, {"kl_weight": 0.0}, data)
    assert len(baseline.metrics) == len(steps.metrics) == 5
    fit(tiny_model(lora=True), tokenizer, path, data=data)
    assert not prompts
    fit(tiny_model(), tokenizer, path, data=data)  # Another model.
    assert prompts
    assert b"urgent" not in b"".join(files(tmp_path / "cache/hint_verdicts").values())


def test_a_run_whose_hints_all_fail_says_that_it_is_plain_imitation(train, tmp_path, capsys):
    """The tiny model really writes, and writes no call."""
    path = write(tmp_path, [flagged_by_rule(ticket("s", recovers=True), "Say high.")])
    run = train(f"data.path={path}", "+experiment=opsd")
    said = capsys.readouterr().out
    assert "0 of 1 hints passed" in said
    assert "plain imitation" in said.partition("CE per imitated token")[2]
    assert "baseline" not in said
    assert "plain imitation" in (run / "model/README.md").read_text()
    assert {row["train/kl_tokens"] for row in rows(run)} == {0}
    with pytest.raises(InputError, match="no flagged turn with a hint"):
        fit(tiny_model(), tiny_tokenizer(), path, {"imitate": False})


def test_a_resumed_run_keeps_its_verdicts(train, tmp_path, monkeypatch):
    prompts = scripted_teacher(monkeypatch)
    path = write(tmp_path, [flagged_by_rule(ticket("s", recovers=True), "Say low.", "Say high.")])
    train(f"data.path={path}", "trainer.max_steps=1", "data.cache_dir=first")
    prompts.clear()
    run = train(f"data.path={path}", "trainer.max_steps=2", "data.cache_dir=second")
    assert not prompts
    assert [row["train/mistakes"] for row in rows(run)] == [1, 1]


def test_selection_checks_a_hint_for_a_call(evaluate, tmp_path, monkeypatch, model_folder):
    scripted_teacher(monkeypatch)
    hints = {"passes": "Say high.", "fails": "Say urgent."}
    sessions = [ticket(name, request=f"It {name}.", hint=hint) for name, hint in hints.items()]
    monkeypatch.setattr("rwx_lightning.hints.scores.HintScorer.score", _every_hint_lowers_the_mistake)
    turns = evaluate("hints", sessions, f"model.name={model_folder}")["turns"]
    assert [(turn["verdict"], turn["check"]) for turn in turns] == [
        ("helpful", "passed"),
        ("failed the check", acceptance.BREAKS_SCHEMA),
    ]
    kept = [json.loads(line)["messages"][3]["hint"] for line in (tmp_path / "evaluated/sessions.jsonl").open()]
    assert kept == ["Say high.", None]


def _every_hint_lowers_the_mistake(scorer, trials):
    for trial in trials:
        score = {"effect": -3.0, "side_effect": 0.0, "kl": {"reasoning": 0, "action": 0}, "tokens": []}
        trial.scores = [score | {"hint": hint} for hint in trial.hints]
