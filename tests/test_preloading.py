"""A preloaded program can be told from a new interpreter by nothing that the other tests rely on."""

import json
import signal

import psutil
import pytest
import torch

from rwx_lightning.errors import RankError
from tests.commands import finish, program, start
from tests.ranks import on_ranks

DESCRIBE = """
import json, os, sys
print(json.dumps([sys.argv, os.getcwd(), os.environ["COLOUR"], __name__, "rwx_lightning" in sys.modules]))
"""
WAIT = "import time; print('waiting', flush=True); time.sleep(60)"


@pytest.mark.parametrize("fresh", [True, False])
def test_a_program_gets_its_surroundings_and_gives_its_exit_code(tmp_path, fresh):
    described = program(tmp_path, "-c", DESCRIBE, "two words", fresh=fresh, COLOUR="red")
    assert json.loads(described) == [["-c", "two words"], str(tmp_path), "red", "__main__", False]
    assert program(tmp_path, "-c", "import sys; print('torch' in sys.modules)", fresh=fresh) == f"{not fresh}\n"
    assert "ZeroDivisionError" in finish(start(tmp_path, "-c", "1 / 0", fresh=fresh), 1)
    finish(start(tmp_path, "-c", "raise SystemExit(7)", fresh=fresh), 7)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_program(tmp_path, number):
    process = start(tmp_path, "-c", WAIT, fresh=False)
    assert process.stdout.readline() == "waiting\n"
    running = psutil.Process(process.pid)
    process.send_signal(number)
    finish(process, -number)
    running.wait(timeout=30)


def sum_of_ranks(times):
    total = torch.tensor(torch.distributed.get_rank() * times)
    torch.distributed.all_reduce(total)
    return torch.distributed.get_rank(), int(total), torch.initial_seed()


def test_a_function_runs_on_four_ranks_with_seeds_of_their_own():
    ranks, totals, seeds = zip(*on_ranks(4, sum_of_ranks, times=10), strict=True)
    assert ranks == (0, 1, 2, 3)
    assert totals == (60, 60, 60, 60)
    assert len(set(seeds)) == 4


def test_a_rank_that_raises_fails_the_test_with_its_traceback(capfd):
    with pytest.raises(RankError):
        on_ranks(2, sum_of_ranks, times=None)
    assert "TypeError" in capfd.readouterr().err
