"""The commands of docs/walkthrough.md work in the page's order, and show what the page says that they show.

A tiny random model takes the place of SmolLM2, so the page's figures from training onwards are not compared.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.commands import in_process, lines
from tests.samples import ROOT, SMOLLM2
from tests.servers import free_port

PAGE = ROOT / "docs/walkthrough.md"
PAGE_PORT = "8000"
SERVER_START_SECONDS = 200


class Step:
    """A numbered section of the page."""

    def __init__(self, text):
        self.text = text
        script = "".join(self._blocks("bash")).replace("\\\n", " ")
        # A line that is indented continues a quoted argument.
        self.commands = re.split(r"\n(?=\S)", script.strip())
        self.shown_output = "".join(self._blocks("text"))

    def _blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.text, re.DOTALL | re.MULTILINE)


def read_steps(model, port):
    """By title, in the page's order."""
    page = PAGE.read_text().replace(SMOLLM2, str(model)).replace(PAGE_PORT, str(port))
    sections = re.findall(r"^## \d+\. (.*?)\n(.*?)(?=^## |\Z)", page, re.DOTALL | re.MULTILINE)
    return {title: Step(text) for title, text in sections}


def shell_environment():
    """This environment's programs come first, and they contact nothing but the loopback address."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "no_proxy": "127.0.0.1"}
    return os.environ | offline | {"PATH": path}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a step's commands in a folder that has the fixtures, and returns what they printed."""
    (tmp_path / "data_fixtures").symlink_to(ROOT / "data_fixtures")
    monkeypatch.chdir(tmp_path)

    def run_command(command):
        if command.startswith("python -m rwx_lightning."):  # In this process, which saves importing torch each time.
            _, _, module, *overrides = shlex.split(command)
            in_process(import_module(module), *overrides)
            return capsys.readouterr().out
        shell = ["bash", "-o", "pipefail", "-c", command]
        ended = subprocess.run(shell, env=shell_environment(), capture_output=True, text=True, timeout=200)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return lambda step: "".join(map(run_command, step.commands))


@contextmanager
def running_server(step):
    """Waits for the line that the page tells the reader to wait for."""
    (command,) = step.commands
    ready = re.search(r"ready when it prints `(.+?)`", step.text)[1]
    log = Path("server.log")
    with log.open("w") as output:
        server = subprocess.Popen(shlex.split(command), env=shell_environment(), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + SERVER_START_SECONDS
        while ready not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


def assert_prints_what_the_page_shows(printed, step):
    """Every line, in order. Spacing is ignored, since it depends on the terminal's width."""
    assert step.shown_output
    rest = " ".join(printed.split())
    for line in step.shown_output.splitlines():
        expected = " ".join(line.split())
        if expected not in ("", "..."):
            assert expected in rest
            rest = rest.partition(expected)[2]


def read_json(path):
    return json.loads(Path(path).read_text())


def greedy_reply(folder, request):
    """The prompt's length and the reply, from the model in `folder` with no server."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        request["messages"], tools=request["tools"], add_generation_prompt=True, return_tensors="pt"
    )
    prompt_length = prompt["input_ids"].shape[1]
    assert "recency_filter" in tokenizer.decode(prompt["input_ids"][0])  # The base's own template drops the tools.
    tokens = model.generate(**prompt, max_new_tokens=request["max_tokens"], do_sample=False)
    return prompt_length, tokenizer.decode(tokens[0, prompt_length:], skip_special_tokens=True)


def first_query_weight(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).model.layers[0].self_attn.q_proj.weight


def test_the_walkthrough_leads_from_raw_logs_to_a_served_model(run, model_folder):
    steps = read_steps(model_folder, free_port())
    assert list(steps) == [
        "Look at the logs",
        "Curate",
        "Preview",
        "Train",
        "Evaluate",
        "Export",
        "Serve",
        "Send a request",
    ]

    printed = run(steps["Look at the logs"])
    assert "invalid recency_filter" in printed
    assert_prints_what_the_page_shows(printed, steps["Look at the logs"])
    errors = read_json("outputs/errors/results.json")
    assert f"{errors['failures']} of {errors['calls']} calls failed" in steps["Look at the logs"].text

    assert_prints_what_the_page_shows(run(steps["Curate"]), steps["Curate"])
    assert Path("outputs/curated/report.html").is_file()

    printed = run(steps["Preview"])
    assert_prints_what_the_page_shows(printed, steps["Preview"])
    kept = re.search(r"kept +(\d+)", printed)[1]
    assert f"{kept} sessions kept" in steps["Preview"].text
    assert Path("outputs/preview.html").is_file()

    printed = run(steps["Train"])
    assert re.search(r"\d+ of 18 hints passed", printed)
    summary = read_json("outputs/run/summary.json")
    assert summary["after"]["val/ce"] < summary["before"]["val/ce"]
    assert Path("outputs/run/curves.html").is_file()

    run(steps["Evaluate"])
    compared = read_json("outputs/compared/results.json")
    assert compared["held_out"] is True
    graded_turns = compared["by_evidence"]["schema error"]["right_action"]["turns"]
    assert f"With {graded_turns} turns" in steps["Evaluate"].text
    replies = lines(Path("outputs/compared/generations.jsonl"))
    assert {reply["condition"] for reply in replies} == {"baseline", "model"}

    run(steps["Export"])
    assert Path("outputs/my_model/chat_template.jinja").is_file()
    assert not torch.equal(first_query_weight("outputs/my_model"), first_query_weight(model_folder))

    with running_server(steps["Serve"]):
        answer = json.loads(run(steps["Send a request"]))
    (curl,) = steps["Send a request"].commands
    request = json.loads(shlex.split(curl)[-1])
    prompt_length, reply = greedy_reply("outputs/my_model", request)
    assert reply
    assert answer["usage"]["prompt_tokens"] == prompt_length
    assert answer["choices"][0]["message"]["content"] == reply
