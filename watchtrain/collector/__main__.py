"""Started by a trainer, with the listening socket as descriptor 3."""

import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator

from watchtrain.collector import faults
from watchtrain.records.launch import ERRORS_DESCRIPTOR, LISTENER_DESCRIPTOR, USERS_VARIABLES, Launch
from watchtrain.records.registry import encode
from watchtrain.records.wire import Refusal

# Schedulers signal every process of a job. The collector must stay to record how the trainers end.
_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGXFSZ)


def main() -> None:
    terminations = _catch_signals()
    with contextlib.suppress(OSError):
        os.setsid()
    os.umask(0o077)
    listener = _take_descriptors()
    path, runs, launch = sys.argv[1:]
    try:
        with _own_environment():
            from watchtrain.collector.collector import Collector
    except Exception as error:
        faults.print_if_debugging(error)
        _refuse(listener, f"{sys.executable}: {error}")
        return
    try:
        Collector(listener, path, runs, Launch(*json.loads(launch)), terminations).serve()
    except Exception as error:  # the trainer says that the collector was lost, and starts another
        faults.print_if_debugging(error)
    os._exit(0)  # without waiting for a thread that hangs on a disk or a driver


def _catch_signals() -> list[int]:
    """Returns a list that gains an item for each SIGTERM."""
    for number in _IGNORED:
        signal.signal(number, lambda *_: None)
    terminations: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: terminations.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return terminations


def _take_descriptors() -> socket.socket:
    """Closes those that the trainer has leaked, and returns the listener."""
    with contextlib.suppress(OSError):  # the job has closed its standard error
        os.dup2(ERRORS_DESCRIPTOR, 2)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > LISTENER_DESCRIPTOR:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    listener = socket.socket(fileno=LISTENER_DESCRIPTOR)
    listener.set_inheritable(False)
    return listener


@contextlib.contextmanager
def _own_environment() -> Iterator[None]:
    """For the imports. After them the environment is the user's, which `on_finding` commands inherit."""
    set_aside = json.loads(os.environ.pop(USERS_VARIABLES))
    users = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | set_aside
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts a thread for each core
    yield
    os.environ.clear()
    os.environ.update(users)


def _refuse(listener: socket.socket, reason: str) -> None:
    """Tell the trainers that are waiting why this Python cannot be their collector."""
    listener.setblocking(False)
    with contextlib.suppress(OSError):
        os.unlink(listener.getsockname())
        while True:
            with listener.accept()[0] as connection:
                connection.send(encode(Refusal(reason.partition("\n")[0])))


main()
