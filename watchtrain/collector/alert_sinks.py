"""Where alerts go: standard error, the user's command, and notification services.

Each has its own thread and bounded queue, so that one that hangs holds up nothing else. What they say
of their own failures never quotes a command or a URL, which may hold a token.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

from watchtrain.collector.threads import keep_running
from watchtrain.common.formatting import printable

# Enough to send a mail or submit a job. Later findings wait behind the command.
COMMAND_SECONDS = 30.0
# More than there are kinds of finding, so that only a sink that hangs drops any.
_MAX_QUEUED = 64


class Sink:
    """Does its jobs in order. A job that finds the queue full is dropped."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[Callable[[], object]] = queue.Queue(_MAX_QUEUED)
        self._started = threading.Lock()  # never released, so the thread starts once

    def put(self, job: Callable[[], object]) -> None:
        with contextlib.suppress(queue.Full):
            self._jobs.put_nowait(job)
        if self._started.acquire(blocking=False):
            keep_running(self._work)

    def drain(self, deadline: float) -> None:
        """Wait for the queued jobs, until that time on the monotonic clock at most."""
        while self._jobs.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.001)

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            try:
                with contextlib.suppress(OSError):  # such as a standard error that was closed
                    job()
            finally:
                self._jobs.task_done()


def write_lines(lines: list[str]) -> None:
    """In one write, so that other ranks' output cannot come between them."""
    os.write(2, "".join(f"watchtrain: {printable(line)}\n" for line in lines).encode())


def release_standard_error() -> None:
    """A pipe's reader, such as tee or ssh, waits for every process that holds it."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)


def run_command(command: str, payload: dict[str, Any], folder: str) -> str | None:
    """Returns what went wrong."""
    process = subprocess.Popen(
        command,
        shell=True,
        cwd=folder if os.path.isdir(folder) else None,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        process.communicate(json.dumps(payload).encode() + b"\n", COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return f"the on_finding command was ended after {COMMAND_SECONDS:.0f} s"
    return f"the on_finding command exited with status {process.returncode}" if process.returncode else None


class Notifier:
    def __init__(self, urls: tuple[str, ...]) -> None:
        self._urls = urls
        self._services: Any = None

    def prepare(self) -> str | None:
        """Ahead of need: a scheduler leaves a dying job no time to load apprise. Returns what went wrong."""
        try:
            import apprise
        except ImportError:
            return "notify needs apprise: pip install 'watchtrain[notify]'"
        self._services = apprise.Apprise()
        refused = [str(number) for number, url in enumerate(self._urls, 1) if not self._services.add(url)]
        return f"apprise does not know notification URL number {', '.join(refused)}" if refused else None

    def send(self, title: str, body: str, *, critical: bool) -> str | None:
        """Returns what went wrong."""
        if not self._services:
            return None
        kind = "failure" if critical else "warning"
        sent = self._services.notify(body=body, title=title, notify_type=kind, body_format="text")
        return None if sent else "a notification could not be delivered"
