"""The logs of coding agents and of inspect_ai."""

import json
import zipfile

import pytest

from rwx_lightning.logs.reader import Reader
from rwx_lightning.settings.common import ReadSettings
from tests.logs.comparing import outline
from tests.samples import SEARCH, answer, user, write


def text(words, kind="text"):
    return {"type": kind, "text": words}


def claude(kind, uuid, parent, content, response=None, **fields):
    message = {"role": kind, "content": content, "id": response}
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": message} | fields


def use(name):
    return [{"type": "tool_use", "id": name, "name": name, "input": {}}]


def result(name, **fields):
    return [{"type": "tool_result", "tool_use_id": name, "content": name.upper()} | fields]


def test_claude_code_joins_a_responses_blocks_and_marks_an_interruption(read):
    events = [
        {"type": "file-history-snapshot", "messageId": "1"},
        claude("user", "1", None, "Fix it."),
        claude("assistant", "2", "1", [{"type": "thinking", "thinking": "Hm."}], "m1"),
        claude("assistant", "3", "2", use("f"), "m1"),
        claude("user", "4", "3", result("f")),
        claude("assistant", "5", "4", use("g"), "m1"),
        claude("user", "6", "5", result("g", is_error=True)),
        claude("assistant", "7", "6", [text("API Error: 529")], "m2", isApiErrorMessage=True),
        claude("assistant", "8", "7", [text("I wi")], "m3"),
        claude("user", "9", "8", [text("[Request interrupted by user]")]),
    ]
    (session,) = read(events + events[1:3])
    assert outline(session) == [
        *("user Fix it.", "assistant <Hm.> f{} g{}", "tool F", "tool! G"),
        *("assistant~ I wi", "user [Request interrupted by user]"),
    ]


def test_claude_code_splits_at_sub_agents_rewinds_and_compactions(read):
    side = {"isSidechain": True}
    sessions = read(
        [
            claude("user", "1", None, "A?"),
            claude("assistant", "2", "1", "A."),
            claude("user", "x1", None, "X?", **side),
            claude("user", "y1", None, "Y?", **side),
            claude("assistant", "x2", "x1", "X.", **side),
            claude("assistant", "y2", "y1", "Y.", **side),
            claude("assistant", "z", None, "Unasked.", agentId="z", **side),
            claude("user", "3", "2", "B?"),
            claude("assistant", "4", "3", "B."),
            claude("user", "5", "2", "C?"),
            claude("assistant", "6", "5", "C."),
            {"type": "system", "subtype": "compact_boundary", "uuid": "7", "parentUuid": None, "sessionId": "s"},
            claude("user", "8", "7", "So far.", isCompactSummary=True),
            claude("assistant", "9", "8", "D."),
        ]
    )
    assert {session["id"]: outline(session) for session in sessions} == {
        "s": ["user A?", "assistant A.", "user B?", "assistant B."],
        "s#2": ["user A?", "assistant~ A.", "user C?", "assistant C."],
        "s#3": ["user So far.", "assistant D."],
        "s/sub-agent": ["user X?", "assistant X."],
        "s/sub-agent#2": ["user Y?", "assistant Y."],
        "s/z": ["assistant~ Unasked."],
    }
    assert {session["group"] for session in sessions} == {"s"}


def test_a_broken_line_is_set_aside_and_an_opt_out_covers_the_file(read, set_aside, tmp_path):
    path = write(tmp_path, [claude("user", "1", None, "A?", opted_out=True), claude("assistant", "2", "1", "A.")])
    path.write_text("not JSON\n" + path.read_text() + '\n{"type": "assis')
    (session,) = read(path)
    assert (outline(session), session["opted_out"], len(set_aside)) == (["user A?", "assistant A."], True, 2)


def read_event(record):
    yield {"messages": [user(record["uuid"])]}


def test_records_that_only_look_like_events_are_left_alone(read, tmp_path):
    chats = [{"type": "chat", "uuid": name, "conversations": [{"from": "human", "value": name}]} for name in "ab"]
    assert len(read(chats)) == 2
    path = write(tmp_path, [{"type": "chat", "uuid": name} for name in "ab"])
    assert len(list(Reader(path, ReadSettings(format=f"{__name__}.read_event")))) == 2


def codex(kind, line="response_item", **payload):
    return {"type": line, "payload": {"type": kind} | payload}


def said(role, words):
    return codex("message", role=role, content=[text(words, "input_text")])


def test_codex(read):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    first, second, third = read(
        [
            codex(None, "session_meta", id="s", base_instructions={"text": "Code."}, source=source),
            said("user", "A?"),
            codex("agent_reasoning", "event_msg", text="Hm."),
            codex("reasoning", summary=[text("Hm.", "summary_text")], content=None, encrypted_content="x"),
            codex("token_count", "event_msg"),
            codex("custom_tool_call", call_id="p", name="patch", input="+a"),
            codex("local_shell_call", call_id="l", action={"command": "ls"}),
            codex("custom_tool_call_output", call_id="p", output='{"metadata":{"exit_code":0}}'),
            codex("function_call_output", call_id="l", output="Exit code: 2\nOutput:\nno"),
            codex("ghost_snapshot"),
            said("assistant", "A."),
            said("user", "B?"),
            said("assistant", "B"),
            codex("turn_aborted", "event_msg"),
            said("user", "<turn_aborted>"),
            codex("thread_rolled_back", "event_msg", num_turns=1),
            said("user", "C?"),
            said("assistant", "C."),
            codex(None, "compacted", message="", replacement_history=[said("user", "So far.")["payload"]]),
            said("assistant", "D."),
        ]
    )
    assert outline(first) == [
        *("system Code.", "user A?", 'assistant <Hm.> patch{"input":"+a"} local_shell{"command":"ls"}'),
        *('tool {"metadata":{"exit_code":0}}', "tool! Exit code: 2\nOutput:\nno", "assistant A."),
        *("user B?", "assistant~ B", "user <turn_aborted>"),
    ]
    assert outline(second)[5:] == ["assistant~ A.", "user C?", "assistant C."]
    assert outline(third) == ["system Code.", "user So far.", "assistant D."]
    assert (third["id"], third["group"]) == ("s#3", "parent")


@pytest.mark.parametrize("tag", ["user_shell_command", "subagent_notification"])
def test_a_rollback_in_codex_counts_only_the_users_requests(read, tag):
    undone = [said("user", "A?"), said("assistant", "A."), said("user", f"<{tag}>ls</{tag}>")]
    rollback = codex("thread_rolled_back", "event_msg", num_turns=1)
    _, second = read([*undone, rollback, said("user", "B?"), said("assistant", "B.")])
    assert outline(second) == ["user B?", "assistant B."]


def test_gemini_cli_as_a_document_and_as_lines(read, set_aside):
    header = {"sessionId": "s", "projectHash": "p"}
    response = [{"functionResponse": {"id": "c", "name": "f", "response": {"error": "Missing."}}}]
    call = {"id": "c", "name": "f", "args": {}, "status": "error", "result": response}
    entries = [
        {"id": "1", "type": "user", "content": [{"text": "A?"}]},
        {"id": "2", "type": "gemini", "content": "", "thoughts": [{"description": "Hm."}], "toolCalls": [call]},
        {"id": "3", "type": "user", "content": response},
        {"id": "4", "type": "gemini", "content": "I wi"},
        {"id": "5", "type": "info", "content": "Request cancelled."},
        {"id": "6", "type": "telemetry"},
    ]
    expected = ["user A?", "assistant <Hm.> f{}", "tool! Missing.", "assistant~ I wi"]
    assert list(map(outline, read([header | {"messages": entries}]))) == [expected]
    assert set_aside == ["the event is of an unknown type"]

    draft = entries[1] | {"toolCalls": []}
    later = [{"$set": {"lastUpdated": 1}}, {"$rewindTo": "4"}, {"id": "7", "type": "gemini", "content": "B."}]
    first, second = read([header, entries[0], draft, *entries[1:], *later])
    assert outline(first) == expected
    assert outline(second) == ["user A?", "assistant~ <Hm.> f{}", "tool! Missing.", "assistant B."]


def test_openhands_from_a_folder_of_events(read, set_aside, tmp_path):
    def action(name, **fields):
        call = {"tool_name": name, "tool_call_id": name, "tool_call": {"arguments": "{}"}, "llm_response_id": "r"}
        return {"kind": "ActionEvent"} | call | fields

    events = [
        {"kind": "SystemPromptEvent", "system_prompt": text("Code."), "tools": [SEARCH, {"action_type": "Edit"}]},
        {"kind": "MessageEvent", "source": "user", "llm_message": user([text("A?")])},
        action("f", thought=[text("Both.")], reasoning_content="Hm."),
        action("g"),
        {"kind": "ObservationEvent", "tool_call_id": "f", "observation": {"content": [text("F")], "exit_code": 0}},
        {"kind": "AgentErrorEvent", "tool_call_id": "g", "error": "G"},
        {"kind": "Condensation", "forgotten_event_ids": ["2", "3", "4", "5"], "summary": "So far."},
        {"kind": "MessageEvent", "source": "agent", "llm_message": answer([text("A.")])},
    ]
    folder = tmp_path / "conversation"
    (folder / "events").mkdir(parents=True)
    (folder / "base_state.json").write_text(json.dumps({"agent": {}, "persistence_dir": "."}))
    for number, event in enumerate(events):
        fields = event | {"id": str(number), "timestamp": 1}
        (folder / "events" / f"event-{number:05}-a.json").write_text(json.dumps(fields))
    first, second = read(folder)
    assert outline(first) == ["system Code.", "user A?", "assistant <Hm.> Both. f{} g{}", "tool F", "tool! G"]
    assert outline(second) == ["system Code.", "user A?", "user So far.", "assistant A."]
    assert (first["tools"], set_aside) == ([SEARCH], [])


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def test_openhands_before_version_1(read, set_aside):
    response = {"id": "r", "choices": [{"message": {"content": None, "tool_calls": [CALL]}}]}
    call = {"source": "agent", "tool_call_metadata": {"tool_call_id": "c", "model_response": response}}
    forgotten = {"forgotten_events_start_id": 1, "forgotten_events_end_id": 2, "summary": "So far."}
    events = [
        {"source": "user", "action": "message", "args": {"content": "A?"}},
        call | {"action": "run", "args": {}},
        call | {"observation": "run", "content": "F", "extras": {"metadata": {"exit_code": 1}}},
        {"source": "agent", "action": "condensation", "args": forgotten},
        {"source": "agent", "action": "message", "args": {"content": "A."}},
    ]
    history = [event | {"id": number} for number, event in enumerate(events)]
    first, second = read([{"instance_id": "i", "history": history}])
    assert outline(first) == ["user A?", "assistant f{}", "tool! F"]
    assert outline(second) == ["user A?", "user So far.", "assistant A."]

    del history[1]["tool_call_metadata"]
    assert read([{"history": history}]) == []
    assert "what the model wrote is not in the log" in set_aside[0]


def test_older_openhands_keeps_what_the_model_was_shown(read):
    events = [
        {"source": "user", "action": "run", "args": {"command": "make"}},
        {"source": "user", "observation": "run", "content": "cc", "extras": {"metadata": {"suffix": " (slow)"}}},
        {"source": "agent", "observation": "error", "content": "No such tool.", "extras": {}},
        {"source": "user", "action": "message", "args": {"content": "This?", "image_urls": ["a.png"]}},
        {"source": "agent", "action": "message", "args": {"content": "A."}},
    ]
    (session,) = read([{"history": events}])
    assert outline(session)[:4] == ["user make", "user cc (slow)", "user No such tool.", "user This? [image_url]"]


@pytest.mark.parametrize(("exit_status", "outcome"), [("submitted", None), ("submitted (exit_cost)", "incomplete")])
def test_swe_agent(read, tmp_path, exit_status, outcome):
    history = [
        user("A?"),
        answer("Shown.") | {"is_demo": True},
        answer("Look.") | {"thought": "Look.", "action": "f", "tool_calls": [CALL]},
        {"role": "tool", "content": "F", "tool_call_ids": ["c"]},
    ]
    record = {"history": history, "trajectory": [], "info": {"exit_status": exit_status}}
    (tmp_path / "a.traj").write_text(json.dumps(record, indent=2))
    (session,) = read(tmp_path)
    assert outline(session) == ["user A?", "assistant~ Shown.", "assistant Look. f{}", "tool F"]
    assert session.get("outcome") == outcome


def sample(**fields):
    thoughts = [{"type": "reasoning", "reasoning": "x9", "redacted": True, "summary": "Hm."}]
    turn = answer(thoughts) | {"id": "m", "tool_calls": [{"id": "c", "function": "search", "arguments": {}}]}
    failure = {"role": "tool", "content": "", "tool_call_id": "c", "function": "search", "error": {"message": "No."}}
    events = [
        {"event": "model", "tools": [SEARCH["function"]], "output": {"choices": [{"message": turn}]}},
        {"event": "model", "tools": [{"name": "grade"}], "output": {"choices": [{"message": {"id": "grader"}}]}},
    ]
    return {
        "id": 1,
        "epoch": 2,
        "target": "The key.",
        "messages": [user("attachment://a"), turn, failure, answer("I ca") | {"id": "n"}],
        "output": {"choices": [{"stop_reason": "max_tokens"}]},
        "events": events,
        "attachments": {"a": "A?"},
    } | fields


def test_an_eval_archive(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": {"task": "sea"}}))
        archive.writestr("samples/1_epoch_2.json", json.dumps(sample()))
    (session,) = read(tmp_path)
    assert outline(session) == ["user A?", "assistant <Hm.> search{}", "tool! Error: No.", "assistant~ I ca"]
    assert (session["id"], session["group"], session["tools"]) == ("sea/1/2", "sea/1", [SEARCH])
    assert "The key." not in json.dumps(session)


def test_inspects_scores_are_outcomes(read):
    cases = [(["C"], "success"), ([True, {"a": 1.0}], "success"), (["C", "P"], "failure"), ([7], None), ([], None)]
    samples = [sample(scores={str(value): {"value": value} for value in values}) for values, _ in cases]
    sessions = read([{"eval": {"task": "sea"}, "samples": [*samples, sample(error={"message": "Down."})]}])
    assert [session.get("outcome") for session in sessions] == [*(outcome for _, outcome in cases), "incomplete"]
