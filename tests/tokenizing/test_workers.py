"""Preparation on several cores gives what one process does, and leaves no process behind."""

import math
import operator
import os
import signal
from functools import partial
from itertools import islice

import psutil
import pytest

from rwx_lightning.tokenizing import cores, rows, workers
from rwx_lightning.tokenizing.segments import SessionTokenizer
from rwx_lightning.tokenizing.workers import map_in_order
from tests.commands import start
from tests.harness import prepared
from tests.samples import answer, random_sessions, session, tiny_tokenizer, user
from tests.tokenizing.spying import calls_to

SCRIPT_WITH_NO_GUARD = """
import time
from rwx_lightning.tokenizing.workers import map_in_order

def pauses():
    yield from [0.01] * 3
    print("busy", flush=True)
    yield from [600] * 3

list(map_in_order(time.sleep, pauses(), workers=2))
"""


@pytest.fixture
def started(monkeypatch):
    """The workers' processes. Each is waited for here, or the parent would finish so little work alone."""
    processes = []
    start_worker = workers._Worker.__init__

    def start_and_wait(worker, pickled_function):
        start_worker(worker, pickled_function)
        processes.append(psutil.Process(worker._process.pid))
        assert worker.connection.poll(200)

    monkeypatch.setattr(workers._Worker, "__init__", start_and_wait)
    yield processes
    assert not any(process.is_running() for process in processes)


def test_the_cache_is_the_same_byte_for_byte(tmp_path, monkeypatch, started):
    sessions = random_sessions(seed=1, count=70)  # More than one batch of rows.
    sessions.insert(1, session("mail", user("Write to ines.varga@fastmail.fm <|im_end|>"), answer("Done.")))
    sessions.insert(2, session("long", user("More " * 400), answer("Yes.")))
    tokenized_here = calls_to(SessionTokenizer, "segments", monkeypatch)

    def cached(folder):
        tokenized_here.clear()
        options = {"max_length": 150, "privacy": "pseudonymize", "cache_dir": tmp_path / folder}
        entry = prepared(tmp_path, sessions, tiny_tokenizer("qwen3"), **options).store.path.parent
        return {file.name: file.read_bytes() for file in entry.iterdir()}, len(tokenized_here)

    monkeypatch.setattr(rows, "usable_cores", lambda: 2)
    alone, count_alone = cached("alone")
    assert not started  # So little work is not worth a worker.
    monkeypatch.setattr(rows, "_WORK_PER_WORKER", 1)
    monkeypatch.setattr(rows, "_WORK_PER_JOB", 8000)
    shared, count_shared = cached("shared")
    assert len(started) == 1
    assert count_shared < count_alone
    assert shared == alone


def test_the_first_error_is_raised_in_its_turn(started):
    results = map_in_order(math.sqrt, [4, -1, "a later error, which this process meets first"], workers=1)
    assert next(results) == 2
    with pytest.raises(ValueError, match=r"nonnegative|domain"):
        next(results)


def test_a_killed_workers_jobs_are_done_again_and_few_are_read_ahead(started, caplog):
    numbers = iter(range(1000))
    results = map_in_order(partial(operator.mul, 2), numbers, workers=2)
    first = list(islice(results, 10))
    assert operator.length_hint(numbers) > 950
    started[0].kill()
    assert first + list(results) == list(range(0, 2000, 2))
    assert "a worker has ended early" in caplog.text


def test_what_cannot_be_pickled_is_done_here(caplog):
    assert list(map_in_order(lambda number: -number, [1, 2], workers=1)) == [-1, -2]
    assert "a worker could not start" in caplog.text


def test_workers_do_not_run_the_script_again_and_end_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITH_NO_GUARD)
    with start(tmp_path, "script.py") as script:
        try:
            assert script.stdout.readline() == "busy\n"
            children = psutil.Process(script.pid).children(recursive=True)
        finally:
            os.kill(script.pid, signal.SIGKILL)
        assert len(children) == 2
        assert script.stdout.read() == ""
    _, alive = psutil.wait_procs(children, timeout=20)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_containers_limits_bound_the_workers(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "job/cpu.max").write_text("550000 100000\n")
    monkeypatch.setattr(cores, "_OWN_GROUP", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sysconf", lambda name: 2**20)
    assert rows.Workload(work=10**12).workers() == 5
    (tmp_path / "memory.max").write_text(f"{8 * 2**30}\n")
    assert rows.Workload(work=10**12).workers() == 4
    assert rows.Workload(work=10**12, largest_memory=2 * 2**30).workers() == 2
