"""The checks that need a card: `python -m pytest tests/gpu`. Each runs in a process of its own."""

import fcntl
import textwrap

import pytest
import torch

PRELUDE = """
import itertools, time, torch, watchtrain

def keep_busy(seconds):
    # Queues a kernel that spins for at least that long on any card of up to 3 GHz.
    torch.cuda._sleep(int(3e9 * seconds))

def for_seconds(seconds, pause=0.0):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(pause)
        yield
"""


@pytest.fixture(autouse=True)
def the_card():
    if not torch.cuda.device_count():
        pytest.skip("needs a CUDA GPU")
    with open(__file__, "rb") as lock:  # one test at a time, also under pytest-xdist
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def train(lab):
    """Runs a script, and gives its run. watchtrain may say only what is `allowed`."""

    def train(source, *arguments, status=0, allowed=()):
        script = PRELUDE + textwrap.dedent(source)
        done = lab.train(script, *arguments, status=status, env={"WATCHTRAIN_QUIET": "1"})
        said = [line for line in done.stderr.splitlines() if line.startswith("watchtrain:")]
        assert [line for line in said if not any(words in line for words in allowed)] == []
        return lab.load()

    return train
