"""Samples the trainer's child processes from inside, without touching torch."""

import contextlib
import os
import socket
import sys
import threading
import time
from typing import Any

from watchtrain.records.lifecycle import WorkersUseGpu
from watchtrain.records.registry import encode
from watchtrain.records.wire import Worker
from watchtrain.trainer import client, sender
from watchtrain.trainer.leaks.schedule import WorkerLeakSearch
from watchtrain.trainer.sampler import Sampler, wait_for_a_fair_moment
from watchtrain.trainer.threads import start_thread

_SAMPLES_PER_REPORT = 10
# Workers that last one short epoch must be heard from before they end.
_EARLY_REPORTS = (1, 2, 4, 7)
_CONFIG_KEY = "watchtrain"

_dismissed = threading.Event()
_sampled_pid = 0


class Invitation:
    """Rides in multiprocessing's settings, which every child inherits: by fork, or pickled to spawn."""

    def __init__(self, path: str, rank: int) -> None:
        self._path, self._rank = path, rank
        self._config: dict[str, Any] | None = None

    def extend(self) -> None:
        """Does nothing until the script has imported multiprocessing, as torch does."""
        if "multiprocessing" in sys.modules and threading.get_ident() == threading.main_thread().ident:
            import multiprocessing.util  # noqa: F401
        util = sys.modules.get("multiprocessing.util")
        if util and self._config is None and hasattr(util, "register_after_fork"):
            self._config = sys.modules["multiprocessing.process"].current_process()._config
            self._config[_CONFIG_KEY] = self
            util.register_after_fork(self, Invitation._accept)

    def withdraw(self) -> None:
        self._path = ""
        if self._config and self._config.get(_CONFIG_KEY) is self:
            del self._config[_CONFIG_KEY]

    def __reduce__(self) -> tuple[Any, ...]:
        return Invitation, (self._path, self._rank), True

    def __setstate__(self, _: bool) -> None:
        self._accept()

    def _accept(self) -> None:
        global _dismissed, _sampled_pid
        if self._path and _sampled_pid != os.getpid():
            _dismissed, _sampled_pid = threading.Event(), os.getpid()
            with contextlib.suppress(RuntimeError):  # no thread to be had
                start_thread(self._sample)

    def _sample(self) -> None:
        """Gives up quietly, since a warning from each worker would be noise."""
        sampler, thread = Sampler(worker=True), threading.main_thread().ident or 0
        leaks = WorkerLeakSearch(self._rank, thread)
        with contextlib.suppress(Exception), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._path)
            connection.sendall(encode(Worker(self._rank, os.getpid())), client.NO_SIGPIPE)
            for count in range(1, sys.maxsize):
                if _dismissed.is_set():
                    return
                time.sleep(sender.jittered(sender.SAMPLE_SECONDS, count))
                wait_for_a_fair_moment(count)
                sampler.sample(thread, "", False)
                if count in _EARLY_REPORTS or not count % _SAMPLES_PER_REPORT:
                    news = encode(sampler.report(thread))
                    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
                        news += encode(WorkersUseGpu(self._rank))
                    news += b"".join(map(encode, leaks.look()))
                    connection.sendall(news, client.NO_SIGPIPE)


def stop_sampling() -> None:
    """This child is a trainer in its own right."""
    if _sampled_pid == os.getpid():
        _dismissed.set()


def is_helper_process() -> bool:
    """A loader worker, or a spawned child that is importing the script again: no place for a run."""
    process = sys.modules.get("multiprocessing.process")
    if process and getattr(process.current_process(), "_inheriting", False):
        return True
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None
