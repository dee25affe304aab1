"""Samples a DataLoader's workers from inside. No other child of the trainer gets anything of ours.

A forked worker is known by the stack that it inherits. A spawned one starts afresh, and is reached only
if it imports watchtrain, as it does under `watchtrain run` or with the script's own imports.
"""

import contextlib
import itertools
import os
import socket
import sys
import threading
import time
from typing import Any

from watchtrain.records.lifecycle import WorkersUseGpu
from watchtrain.records.registry import Record, encode
from watchtrain.records.wire import Worker
from watchtrain.trainer.probes.growth import GrowthSearch
from watchtrain.trainer.sampling.lineage import Address, trainer_above
from watchtrain.trainer.sampling.sampler import Sampler, seconds_to_next_sample
from watchtrain.trainer.threads import forget_dummy_thread, start_thread
from watchtrain.trainer.transport.client import NO_SIGPIPE

_SAMPLES_PER_REPORT = 10
# Workers that last one short epoch must be heard from before they end.
_EARLY_REPORTS = (1, 2, 4, 7)
_LOADER_FILE = "torch/utils/data/dataloader.py"
# Between the loader's call of `start` and the fork lie four frames of multiprocessing's, and then ours.
_MAX_FRAMES_TO_LOADER = 10

_sampled_pid = 0


def after_fork(address: Address) -> None:
    """In a child that the trainer has just forked."""
    frame: Any = sys._getframe()
    for _ in range(_MAX_FRAMES_TO_LOADER):
        if frame is None:
            return
        if frame.f_code.co_name == "__init__" and frame.f_code.co_filename.endswith(_LOADER_FILE):
            start_sampling(address)
            return
        frame = frame.f_back


def start_sampling(address: Address | None = None) -> None:
    """Without an address, it is looked for among the ancestors."""
    global _sampled_pid
    if _sampled_pid != os.getpid():
        _sampled_pid = os.getpid()
        thread = threading.get_ident()
        with contextlib.suppress(RuntimeError):  # no thread to be had
            start_thread(lambda: _sample(address or trainer_above(), thread))


def is_helper_process() -> bool:
    """A loader worker, or a spawned child that is importing the script again: no place for a run."""
    process = sys.modules.get("multiprocessing.process")
    is_importing = process is not None and getattr(process.current_process(), "_inheriting", False)
    return is_importing or _worker_info() is not None


def _sample(address: Address | None, thread: int) -> None:
    if address is None:
        return
    sampler = Sampler(worker=True)
    search = GrowthSearch(address.rank, worker=True)
    # It ends quietly with its collector, since a warning from each worker would be noise.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address.socket)
        connection.sendall(encode(Worker(address.rank, os.getpid())), NO_SIGPIPE)
        for count in itertools.count(1):
            time.sleep(seconds_to_next_sample(count))
            sampler.sample(thread, "", False)
            if count in _EARLY_REPORTS or not count % _SAMPLES_PER_REPORT:
                news = [sampler.report(thread), *_observations(address.rank, search)]
                connection.sendall(b"".join(map(encode, news)), NO_SIGPIPE)
            forget_dummy_thread()


def _observations(rank: int, search: GrowthSearch) -> list[Record]:
    found: list[Record] = []
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        found.append(WorkersUseGpu(rank))
    if (worker := _worker_info()) is not None and search.is_due():
        # From this thread, only the dataset and the modules' variables can be read safely.
        found += search.look(None, [worker.dataset], time.monotonic(), time.time())
    return found


def _worker_info() -> Any:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
