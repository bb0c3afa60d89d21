"""No text makes a regular expression backtrack without end, and time grows in step with a session's length."""

import itertools
import random
import re
import signal
import time
import timeit
from contextlib import contextmanager

import pytest

from rwx_lightning.privacy.gate import holds_personal_data
from tests.privacy.chats import MAIL, disguised

# The slowest test here takes a few seconds. The limit only turns a hang into a failure.
MAX_CPU_SECONDS = 120
OPENINGS = (f"Try {number}.\n" for number in itertools.count())


@contextmanager
def cpu_limit(seconds):
    """Fail once the block has used so much CPU time. A signal interrupts a search by `re`, as a thread could not."""

    def fail(*_):
        pytest.fail(f"it took over {seconds} seconds of CPU time; does a pattern backtrack?")

    previous = signal.signal(signal.SIGVTALRM, fail)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.fixture
def limited():
    with cpu_limit(MAX_CPU_SECONDS):
        yield


def test_the_limit_stops_a_pattern_that_backtracks():
    with pytest.raises(pytest.fail.Exception, match="does a pattern backtrack"), cpu_limit(0.05):
        re.fullmatch(r"(a+)+b", "a" * 30)


@pytest.mark.usefixtures("limited")
@pytest.mark.parametrize(
    "unit", ["1", "1 ", "a", "a.", "@", "A1 ", "Ab ", "token ", "born ", "\\", "://", "sk-", "eyJ"]
)
def test_long_runs_hold_nothing(unit):
    assert not holds_personal_data(unit * 100_000)


def cpu_seconds(texts, repeats):
    """Of this thread alone. `timeit` turns off the garbage collector, whose time depends on the earlier tests."""

    def scan_new_texts():
        opening = next(OPENINGS)  # The scanner remembers the texts that it has seen.
        disguised(*[opening + text for text in texts])

    return timeit.timeit(scan_new_texts, timer=time.thread_time, number=repeats)


def assert_linear(texts_of_size, size):
    """If the time were quadratic, ten times the size would cost ten times as much as ten repeats.

    Both sides do the same work, so a coarse clock treats them alike. Noise gets three tries.
    """

    def seems_linear():
        large = cpu_seconds(texts_of_size(10 * size), repeats=1)
        ten_small = cpu_seconds(texts_of_size(size), repeats=10)
        return large < 2.5 * ten_small + 0.02

    cpu_seconds(texts_of_size(size), repeats=1)  # The first run also compiles patterns.
    assert any(seems_linear() for _ in range(3))


PEM_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----\n"
KEY_OPENINGS = ["key-", "eyJ-", PEM_HEADER]
PIECES = [*KEY_OPENINGS, *"1 -.@=:,|'\"([{\\\n", "a", "Ab", "://", "%20", "token", "tel", "born", "市"]
MIXTURES = ["".join(random.Random(seed).choices(PIECES, k=3)) for seed in range(25)]


@pytest.mark.usefixtures("limited")
@pytest.mark.parametrize("unit", [*KEY_OPENINGS, *MIXTURES])
def test_time_is_linear_in_a_repeated_text(unit):
    assert_linear(lambda size: [MAIL, unit * (size // len(unit))], 4000)


@pytest.mark.usefixtures("limited")
def test_time_is_linear_in_messages_that_each_hold_new_values():
    def messages(count):
        return [f"u{number}@fastmail.com, tel 312-441-{number:04}, zip {10000 + number}" for number in range(count)]

    assert_linear(messages, 300)
    assert "fastmail" not in "".join(disguised(*messages(3000)))
