"""No text makes a regular expression backtrack without end, and time grows in step with a session's length."""

import random
import re
import signal
import time
from contextlib import contextmanager

import pytest

from rwx_lightning.privacy.gate import holds_personal_data
from tests.privacy.chats import MAIL, disguised

# The slowest test here takes a few seconds. The limit only turns a hang into a failure.
MAX_CPU_SECONDS = 120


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


def cpu_seconds(texts):
    start = time.process_time()
    disguised(*texts)
    return time.process_time() - start


def assert_linear(texts_of_size, size):
    """Ten times the size would cost 100 times as much if the time were quadratic. Noise gets three tries."""

    def seems_linear():
        large = cpu_seconds(texts_of_size(10 * size))
        small = cpu_seconds(texts_of_size(size))
        return large < 25 * small + 0.02

    cpu_seconds(texts_of_size(size))  # The first run also fills caches.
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
