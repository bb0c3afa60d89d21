"""`task=rollouts`. A scripted server plays most tasks, by reading its moves from the prompt."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
import torch
from transformers.utils import get_json_schema

from tests import reference, worlds
from tests.commands import lines, refusal, start
from tests.samples import tiny_model, tiny_tokenizer, write
from tests.servers import answers, completion, free_port, serving


def scripted(path, request):
    """`[add {"step": 2}; read {}] [read {}]` is a turn with two calls and a turn with one. Then it says "Done."."""
    messages = request["messages"]
    script = messages[0]["content"].split("|")[request["model"] == "old"]
    turns = re.findall(r"\[(.*?)\]", script)
    number = sum(message["role"] == "assistant" for message in messages)
    if number >= len(turns):
        return completion("Done.")
    functions = [
        dict(zip(("name", "arguments"), call.split(" ", 1), strict=True)) for call in turns[number].split("; ")
    ]
    return completion(None, tool_calls=[{"id": "c", "type": "function", "function": one} for one in functions])


def add(*steps):
    return " ".join(f'[add {{"step": {step}}}]' for step in steps)


@pytest.fixture
def play(evaluate, tmp_path):
    """Returns results.json, and the sessions."""

    def run(env, tasks, *overrides, agent=scripted):
        with serving(agent) as address:
            given = f"env=tests.worlds.{env}" if env else "env=null", f"server.base_url={address}", "model.name=new"
            results = evaluate("rollouts", tasks, *given, *overrides)
        return results, lines(tmp_path / "evaluated/sessions.jsonl")

    return run


def results_in(session):
    return [(message["content"], message["is_error"]) for message in session["messages"] if message["role"] == "tool"]


def test_a_class_in_trls_form_is_played_and_its_sessions_are_ready_for_curate(play, curate, tmp_path):
    prompts = [
        '[add {"step": 2}; add {"step": 2}] [read {}]',
        add(-1, 3),
        '[_secret {}; reset {"target": 1}; get_reward {}; add {"step": 1; add {"size": 1}]',
    ]
    results, sessions = play("Counter", [{"prompt": prompt, "target": 4} for prompt in prompts])
    assert sessions[0]["tools"] == [get_json_schema(worlds.Counter().add), get_json_schema(worlds.Counter().read)]
    assert sessions[1]["messages"][0]["content"] == f"{prompts[1]} Reach 4."
    assert results_in(sessions[0]) == [("2", False), ("4", False), ("{'value': 4}", False)]
    assert results_in(sessions[1]) == [("Error: step must be positive", True), ("3", False)]
    assert [content for content, _ in results_in(sessions[2])] == [
        *(f"Error: unknown tool '{name}'" for name in ("_secret", "reset", "get_reward")),
        "Error: the arguments are not valid JSON",
        "Error: Counter.add() got an unexpected keyword argument 'size'",
    ]
    assert [session["outcome"] for session in sessions] == ["success", "failure", "failure"]
    assert (results["task_success"]["value"], results["rate"], results["calls_per_session"]) == (1 / 3, 0.6, 10 / 3)
    kept, _ = curate(tmp_path / "evaluated/sessions.jsonl")
    assert list(kept) == [session["id"] for session in sessions]

    results, _ = play("Counter", [{"prompt": prompts[1], "target": 4}], "rollouts.success_reward=0.75")
    assert results["task_success"]["value"] == 1


def test_the_hooks_reply_and_flag_and_a_prompts_own_turns_are_not_imitated(play):
    history = [
        {"role": "user", "content": "[]"},
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": "Go"},
    ]
    tasks = [{"prompt": add(1)}, {"prompt": add(9)}, {"prompt": history, "max_turns": 1}]
    _, (short, over, continued) = play("Coach", [task | {"target": 4} for task in tasks])
    assert [message.get("content") for message in short["messages"][3:]] == ["Done.", "Go on.", "Done."]
    assert [over["messages"][1][key] for key in ("is_bad_turn", "hint", "faulty_span")] == [True, "Add less.", "9"]
    assert [message.get("weight") for message in continued["messages"]] == [None, 0, None, None, None]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_fault_in_the_environment_fails_its_session_only(play, tmp_path):
    faults = [None, "hang", "crash", "reward", "reset", "feedback"]
    tasks = [{"prompt": "[act {}]", "fault": fault, "pid_file": str(tmp_path / "pid")} for fault in faults]
    results, sessions = play("Fragile", tasks, "rollouts.timeout=2")
    assert [session["outcome"] for session in sessions] == ["success", *["failure"] * 3, "incomplete", "success"]
    assert results_in(sessions[1]) == [("Error: it gave no answer in 2 seconds", True)]
    assert results_in(sessions[2]) == [("Error: its process crashed", True)]
    assert results["task_success"]["value"] == 2 / 5
    assert all(cause in str(results["notes"]) for cause in ("no such record", "returned nan", "`turn` is not"))
    assert has_ended(int((tmp_path / "pid").read_text()))


def test_with_no_reward_there_is_no_outcome_and_only_listed_tools_are_called(play):
    results, (unlisted, crashed) = play("unscored", [{"prompt": "[__class__ {}]"}, {"prompt": "[crash {}]"}])
    assert results_in(unlisted) == [("Error: unknown tool '__class__'", True)]
    assert results_in(crashed) == [("Error: its process crashed", True)]
    assert results["task_success"]["value"] is None


def test_a_servers_faults_are_told_from_the_models(play):
    nameless = {"id": "c", "type": "function", "function": {"name": None, "arguments": "{}"}}
    replies = {
        "malformed": completion(None, tool_calls=[nameless]),
        "refused": (400, {"error": {"message": "max_tokens is too large"}}),
        "garbled": completion("<tool_call>\ngo(a=1)\n</tool_call>"),
        "Error: unreadable call": completion("5", finish_reason="length"),
    }

    def agent(path, request):
        assert request["messages"][-1]["role"] == "user"
        return replies[request["messages"][-1]["content"]]

    results, sessions = play("Answered", [{"prompt": prompt} for prompt in list(replies)[:3]], agent=agent)
    assert [session["outcome"] for session in sessions] == ["incomplete", "incomplete", "success"]
    assert [message.get("weight") for message in sessions[2]["messages"]] == [None, 0, None, 0]
    assert results["failures"] == 1
    assert "reached max_new_tokens" in str(results["notes"])


def test_two_models_get_the_same_draws(play, tmp_path):
    play("Fragile", [{"prompt": "|"}], "rollouts.baseline=old", "rollouts.samples=2")
    drawn = [
        [session["messages"][0]["content"] for session in lines(tmp_path / "evaluated" / name)]
        for name in ("sessions.jsonl", "baseline_sessions.jsonl")
    ]
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) == 2


@pytest.mark.parametrize(("gains", "losses", "verdict"), [(7, 0, "better"), (0, 7, "worse"), (5, 0, "unclear")])
def test_the_verdict_needs_enough_tasks_that_changed(play, gains, losses, verdict):
    prompts = [f"{add(1)}|"] * gains + [f"|{add(1)}"] * losses + ["|"]
    results, _ = play("Counter", [{"prompt": prompt, "target": 1} for prompt in prompts], "rollouts.baseline=old")
    assert results["change"]["task_success"]["value"] == (gains - losses) / len(prompts)
    assert results["baseline"]["task_success"]["value"] == losses / len(prompts)
    assert results["verdict"] == verdict


def test_the_page_shows_the_tasks_that_changed_side_by_side(play, page, tmp_path):
    prompts = {"gain": f"{add(1)}|<script>alert(1)</script>", "same": "|", "loss": f"|{add(1)}"}
    tasks = [{"id": name, "prompt": prompt, "target": 1} for name, prompt in prompts.items()]
    play("Counter", tasks, "rollouts.baseline=old")
    page.goto((tmp_path / "evaluated/report.html").as_uri())
    assert page.text_content(".verdict").startswith("new is not shown to be better or worse than old")
    sides = page.locator("section > div")
    assert [text.splitlines()[0] for text in sides.all_inner_texts()] == [
        *("loss, old: success", "loss, new: failure", "gain, old: failure", "gain, new: success")
    ]
    assert sides.nth(0).bounding_box()["y"] == sides.nth(1).bounding_box()["y"]
    assert "<script>alert(1)</script>" in sides.nth(2).inner_text()


def test_a_killed_run_goes_on_and_leaves_no_process(evaluate, tmp_path):
    asked = []

    def agent(path, request):
        asked.append(request["messages"][0]["content"].split()[0])
        return scripted(path, request)

    pid_file = tmp_path / "pid"
    tasks = [{"prompt": f"task{n} [act {{}}]", "pid_file": str(pid_file)} for n in range(3)]
    tasks[1]["fault"] = "hang"
    path = write(tmp_path, tasks, "tasks.jsonl")
    with serving(agent) as address:
        given = ["env=tests.worlds.Fragile", f"server.base_url={address}", "model.name=new", "rollouts.concurrency=1"]
        process = start(
            tmp_path, "-m", "rwx_lightning.evaluate", "task=rollouts", f"input={path}", "output=out", *given
        )
        while not (pid_file.exists() and pid_file.read_text()) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
        _, errors = process.communicate(timeout=30)  # The pipes close once every process that has them has ended.
        assert "Warning" not in errors
        assert has_ended(int(pid_file.read_text()))

        (journal,) = (tmp_path / "out/.played").iterdir()
        journal.write_bytes(journal.read_bytes() + b'{"id": "cut sh')
        for cached in (tmp_path / "out/server_cache").rglob("*.json"):
            cached.unlink()
        asked.clear()
        results = evaluate("rollouts", path, *given, "rollouts.timeout=1", output="out")
    assert asked == ["task1", "task2", "task2"]
    assert results["task_success"]["value"] == 2 / 3
    assert not (tmp_path / "out/.played").exists()


def test_an_mcp_server_gives_the_tools_and_each_session_its_own(play):
    tasks = [{"prompt": add(2, 3)}, {"prompt": add(4, '"x"')}, {"prompt": add(13)}]
    _, sessions = play("Answered", tasks, f"mcp=['{sys.executable}','{worlds.__file__}']")
    assert sessions[0]["tools"][0]["function"]["parameters"]["required"] == ["step"]
    assert results_in(sessions[0]) == [("2", False), ("5", False)]
    assert [is_error for _, is_error in results_in(sessions[1])] == [False, True]
    assert results_in(sessions[1])[0] == ("4", False)
    assert results_in(sessions[2]) == [("Error: the MCP server closed the connection", True)]
    assert [session["outcome"] for session in sessions] == ["success", "failure", "failure"]


def test_an_mcp_server_by_its_url(play):
    port = free_port()
    with subprocess.Popen([sys.executable, worlds.__file__, str(port)]) as server:
        try:
            while not answers(port) and server.poll() is None:
                time.sleep(0.05)
            _, (session,) = play("Answered", [{"prompt": add(2, 3)}], f"mcp=http://127.0.0.1:{port}/mcp")
        finally:
            server.kill()
    assert results_in(session) == [("2", False), ("5", False)]


def test_personal_data_does_not_reach_a_server(play):
    sent = []
    lock = threading.Lock()

    def agent(path, request):
        with lock:
            sent.append(json.dumps(request))
        return completion("5")

    tasks = [{"prompt": "I am kim.lund@fastmail.com"}, {"prompt": "2+3?"}]
    _, sessions = play("Answered", tasks, agent=agent)
    assert [session["outcome"] for session in sessions] == ["incomplete", "success"]
    assert "fastmail" not in str(sent)
    _, sessions = play("Answered", tasks, "privacy=none", agent=agent)
    assert [session["outcome"] for session in sessions] == ["success", "success"]


@pytest.mark.parametrize(
    ("env", "tasks", "cause"),
    [
        (None, [{"prompt": "Go"}], "needs an environment"),
        ("Missing", [{"prompt": "Go"}], "env: cannot import tests.worlds.Missing"),
        ("Counter", [{"question": "Go"}], "input.jsonl:1: a task needs a `prompt`"),
        ("Counter", [{"id": 1, "prompt": "Go"}] * 2, "input.jsonl:2: an earlier task has this id"),
        ("Answered", [{"prompt": [{"role": "assistant", "content": "Hi"}]}], "must end with a message"),
        ("Undocumented", [{"prompt": "Go"}], "subtract because it has no docstring"),
        ("Fragile", [{"prompt": "Go", "other": 1}], "unexpected keyword argument 'other'"),
    ],
)
def test_a_mistake_gets_one_message(play, capsys, env, tasks, cause):
    assert cause in refusal(partial(play, env, tasks), capsys)


def test_a_local_model_plays_each_turn_in_the_context_that_training_gives_it(evaluate, tmp_path):
    tokenizer = tiny_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer))
    for part in (model, tokenizer):
        part.save_pretrained("base")
    tasks = [{"prompt": prompt} for prompt in ("News on tides?", "News on the tides?", "Tides?")]
    given = "env=tests.worlds.Chatty", "model.name=base", "rollouts.max_turns=3", "rollouts.max_new_tokens=5"
    evaluate("rollouts", tasks, *given, "rollouts.temperature=0", "model.max_tokens=200")
    for session in lines(tmp_path / "evaluated/sessions.jsonl"):
        turns = [message for message in session["messages"] if message["role"] == "assistant"]
        assert [turn.pop("weight") for turn in turns] == [0] * 3  # They were cut off.
        for turn, (prompt, *_) in zip(turns, reference.turns(session, tokenizer), strict=True):
            written = model.generate(torch.tensor([prompt]), max_new_tokens=5)[0, len(prompt) :]
            assert turn["content"] == tokenizer.decode(written)

    def sampled(*overrides):
        evaluate("rollouts", tasks, *given, *overrides)
        return [session["messages"] for session in lines(tmp_path / "evaluated/sessions.jsonl")]

    assert sampled() == sampled("rollouts.concurrency=1") != sampled("seed=1")


def test_a_turn_also_ends_at_a_token_that_only_the_checkpoint_names(evaluate, tmp_path):
    tokenizer = tiny_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer))
    model.generation_config.eos_token_id = list(range(len(tokenizer)))
    for part in (model, tokenizer):
        part.save_pretrained("base")
    evaluate(
        "rollouts", [{"prompt": "Go"}], "env=tests.worlds.Answered", "model.name=base", "rollouts.max_new_tokens=9"
    )
    (session,) = lines(tmp_path / "evaluated/sessions.jsonl")
    assert session["messages"][1:] == [{"role": "assistant", "content": ""}]
