import gc
import json
import shutil
from contextlib import nullcontext

import pytest
import torch
from huggingface_hub.constants import HF_HOME

from rwx_lightning import curate as curate_command
from rwx_lightning import evaluate as evaluate_command
from rwx_lightning import train as train_command
from rwx_lightning.distributed import rank_processes
from rwx_lightning.reports.charts import line_chart
from rwx_lightning.running import curves
from tests.commands import in_process, lines, preloaded_python
from tests.samples import tiny_model, tiny_tokenizer, write
from tests.servers import serving

torch.set_num_threads(1)  # The tests run in parallel, on tensors too small to split.
gc.set_threshold(50_000)  # By default the collector takes a twentieth of the time.


def pytest_collection_finish():
    gc.freeze()  # The imported libraries need not be searched for garbage again and again.


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton's bindings report the frozen objects as leaks.


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test touches the user's caches or credentials, and W&B contacts nothing."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        for name in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home))
        for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_MODE", "OPENAI_API_KEY"):
            patch.delenv(name, raising=False)
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_X_DISABLE_STATS", "true")
        patch.setenv("WANDB_X_DISABLE_META", "true")
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def _preloading(_isolated):
    """Ranks that a test starts from its own process are preloaded too."""
    start_rank = rank_processes.start_rank

    def start_preloaded_rank(*arguments):
        with preloaded_python.spawning():
            return start_rank(*arguments)

    with preloaded_python.available(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(rank_processes, "start_rank", start_preloaded_rank)
        yield


@pytest.fixture(scope="session", autouse=True)
def _charts_drawn_once():
    """Drawing the curves is half the cost of a tiny run, and many runs have the very same points."""
    charts = {}

    def remembered_chart(*arguments):
        key = repr(arguments)
        if key not in charts:
            charts[key] = line_chart(*arguments)
        return charts[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "line_chart", remembered_chart)
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A bfloat16 checkpoint whose own template drops tools, as SmolLM2's does."""
    folder = tmp_path_factory.mktemp("model")
    tiny_model().bfloat16().save_pretrained(folder)
    tiny_tokenizer("smollm2").save_pretrained(folder)
    return folder


@pytest.fixture
def train(tmp_path, model_folder, monkeypatch):
    """Runs the command in this process, which saves importing torch each time."""
    monkeypatch.chdir(tmp_path)

    def run(*overrides, run_dir="run"):
        defaults = [f"model.name={model_folder}", f"run_dir={run_dir}", "logger=none", "trainer.accelerator=cpu"]
        in_process(train_command, *defaults, *overrides)
        return tmp_path / run_dir

    return run


@pytest.fixture
def page():
    """A tab of a real browser. A script's error, or a request off this machine, fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright  # Here, so that the other tests run without it.

    faults = []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1360, "height": 900})
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on(
            "request",
            lambda request: request.url.startswith(("file:", "http://127.0.0.1:")) or faults.append(request.url),
        )
        yield tab
    assert not faults


@pytest.fixture
def curate(tmp_path, monkeypatch):
    """Returns the kept sessions and the reasons for dropping the others, by id. `judge` is served on loopback."""
    monkeypatch.chdir(tmp_path)

    def run(source, *overrides, judge=None, output="curated"):
        path = write(tmp_path, source, "logs.jsonl") if isinstance(source, list) else source
        with serving(judge) if judge else nullcontext() as address:
            endpoint = ["judge=openai", f"judge.base_url={address}", "judge.model=first"] if judge else []
            in_process(curate_command, f"input={path}", f"output={output}", *endpoint, *overrides)
        kept, dropped = (lines(tmp_path / output / name) for name in ("sessions.jsonl", "dropped.jsonl"))
        assert len(kept) + len(dropped) == len(lines(path))
        return {row["id"]: row for row in kept}, {row["id"]: row["reason"] for row in dropped}

    return run


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Returns `results.json`."""
    monkeypatch.chdir(tmp_path)

    def run(task, source, *overrides, output="evaluated"):
        path = write(tmp_path, source, "input.jsonl") if isinstance(source, list) else source
        in_process(evaluate_command, f"task={task}", f"input={path}", f"output={output}", *overrides)
        return json.loads((tmp_path / output / "results.json").read_text())

    return run
