"""Takes the stacks of trainers and workers without stopping them, and decides when that is worth it."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Literal

import psutil

from watchtrain.collector.threads import in_background
from watchtrain.collector.trainer_state import FRESH_SECONDS, SampledProcess, TrainerState
from watchtrain.common import user_code
from watchtrain.common.procfs import read
from watchtrain.model.rank import Rank
from watchtrain.records.registry import Record
from watchtrain.records.stacks import Activity, Frame, Stack, Stacks
from watchtrain.rules.stall_timeout import standstill
from watchtrain.rules.thresholds import Thresholds

# py-spy needs a fraction of a second, unless the process is stuck in the kernel.
_SPY_SECONDS = 3.0
# For all processes together. The rest are shown with their last sample.
_MAX_SPY_SECONDS = 8.0
# Twenty of the kernel's clock ticks, which is enough to tell spinning from waiting.
_CPU_WINDOW_SECONDS = 0.2
# Eight ranks with 31 workers each. More stacks might not fit into one record.
_MAX_PROCESSES = 256
# A sampler reports each second, so one that is later than this cannot get the GIL.
_OVERDUE_SECONDS = 1.3
# Of a core. A thread that waits uses almost none, and one that spins may have to share its core.
_SPINNING_SHARE = 0.3
# While a stall lasts, stacks are taken ever more rarely, so that a long one stores few.
_RETAKE_FACTOR = 1.5
# By a part of the name of the kernel function that a thread sleeps in. The first match counts.
_WAITS: dict[str, Activity] = {"nanosleep": "sleeping", "futex": "lock", "lock": "lock", "do_wait": "child"}
# Short stacks are stored routinely, since a job that is killed with its collector leaves no last one.
_ROUTINE_SECONDS = 30.0
_ROUTINE_INNERMOST_FRAMES = 3
# The share of a stall's timeout after which stacks are taken, so that they are there when it fires.
_FIRST_TIMEOUT_RATIO = 0.6


def last_sample(process: SampledProcess) -> Stack:
    """Costs nothing, and also works once the process is dead."""
    if process.samples is None:
        return Stack(process.rank, process.pid, process.worker, ())
    age = process.silent_seconds if process.silent_seconds > FRESH_SECONDS else 0.0
    return Stack(process.rank, process.pid, process.worker, process.samples.frames, age_seconds=age)


def take_stacks(processes: list[SampledProcess]) -> tuple[Stack, ...]:
    """A process that samples itself has just said where it is. py-spy reads one that has gone quiet."""
    processes = _with_unknown_workers(processes)[:_MAX_PROCESSES]
    before = [_cpu_seconds(process) for process in processes]
    began = time.monotonic()
    time.sleep(_CPU_WINDOW_SECONDS)
    shares = [
        (_cpu_seconds(p) - cpu) / (time.monotonic() - began) for p, cpu in zip(processes, before, strict=True)
    ]
    stacks = []
    for process, cpu_share in zip(processes, shares, strict=True):
        stack = last_sample(process)
        overdue = process.silent_seconds > _OVERDUE_SECONDS and time.monotonic() - began < _MAX_SPY_SECONDS
        if overdue and (spied := _spy(process)):
            stack = stack._replace(frames=spied, age_seconds=0.0)
        stacks.append(stack._replace(activity=_activity(process, cpu_share)))
    return tuple(stack for stack in stacks if stack.frames or not stack.worker)


def _with_unknown_workers(processes: list[SampledProcess]) -> list[SampledProcess]:
    """Adds the Python children that have not introduced themselves, as after a collector was lost."""
    # The collector itself is a child of a trainer that is process 1.
    known = {os.getpid(), *(process.pid for process in processes)}
    found = []
    for trainer in (process for process in processes if not process.worker):
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(trainer.pid)
            for child in parent.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    helper = any(
                        word in " ".join(child.cmdline()) for word in ("resource_tracker", "compile_worker")
                    )
                    if child.pid not in known and child.exe() == parent.exe() and not helper:
                        found.append(SampledProcess(trainer.rank, child.pid, worker=True))
    return processes + found


def _thread(process: SampledProcess) -> int:
    return (process.samples and process.samples.thread) or process.pid


def _cpu_seconds(process: SampledProcess) -> float:
    with contextlib.suppress(psutil.Error):
        threads = psutil.Process(process.pid).threads()
        thread = next((thread for thread in threads if thread.id == _thread(process)), threads[0])
        return thread.user_time + thread.system_time
    return 0.0


def _activity(process: SampledProcess, cpu_share: float) -> Activity:
    try:
        status = psutil.Process(_thread(process) if psutil.LINUX else process.pid).status()
    except psutil.Error:
        return "unknown"
    if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        return "stopped"
    if status == psutil.STATUS_DISK_SLEEP:
        return "io"
    if cpu_share > _SPINNING_SHARE or (cpu_share and status == psutil.STATUS_RUNNING):
        return "spinning"
    return _wait_of(f"/proc/{process.pid}/task/{_thread(process)}")


def _wait_of(task: str) -> Activity:
    function = read(f"{task}/wchan").decode()
    if function in ("", "0"):
        return "unknown"
    # Before Python 3.11, time.sleep is a select() whose first argument, the number of files, is zero.
    is_select = "select" in function or "poll_schedule" in function
    if is_select and read(f"{task}/syscall").split()[1:2] == [b"0x0"]:
        return "sleeping"
    return next((activity for part, activity in _WAITS.items() if part in function), "io")


def _spy(process: SampledProcess) -> tuple[Frame, ...]:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ.get("PATH", "")]
    command = [
        shutil.which("py-spy", path=os.pathsep.join(folders)) or "py-spy",
        "dump",
        "--nonblocking",
        "--json",
    ]
    try:
        done = subprocess.run(
            [*command, "--pid", str(process.pid)], capture_output=True, timeout=_SPY_SECONDS
        )
        threads = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ()  # refused, as in a container without SYS_PTRACE
    thread = next((thread for thread in threads if thread["os_thread_id"] == _thread(process)), None)
    thread = thread or next((thread for thread in threads if thread["thread_name"] == "MainThread"), None)
    if thread is None:
        return ()
    own_files = {frame.file for frame in (process.samples.frames if process.samples else ()) if frame.own}
    stack = []
    for entry in thread["frames"]:
        file = entry["filename"]
        name = entry["name"]
        if user_code.is_worker_entry(file, name):
            break
        stack.append(
            user_code.frame_at(file, entry["line"], name, file in own_files or user_code.is_own(file))
        )
    return user_code.shortened(stack[::-1])


class StackSchedule:
    def __init__(self, post: Callable[[Iterable[Record]], None], now: Callable[[], float]) -> None:
        self._post = post
        self._now = now
        self._taking: Future[None] | None = None
        self._next_timeout_ratio = _FIRST_TIMEOUT_RATIO
        self._routine_at = -math.inf
        self._first_at: float | None = None

    @property
    def is_free(self) -> bool:
        return self._taking is None or self._taking.done()

    def take(self, reason: Literal["idle", "request"], trainers: list[TrainerState]) -> None:
        processes = [process for one in trainers for process in (one.process, *one.workers.values())]

        def work() -> None:
            stacks = take_stacks(processes)
            self._post([Stacks(self._now(), reason, stacks)])

        self._taking = in_background(work)

    def look(self, trainers: list[TrainerState], ranks: list[Rank], thresholds: Thresholds) -> None:
        worst = max((standstill(rank, thresholds).timeout_ratio for rank in ranks), default=0.0)
        if worst < _FIRST_TIMEOUT_RATIO:
            self._next_timeout_ratio = _FIRST_TIMEOUT_RATIO
        elif worst >= self._next_timeout_ratio and self.is_free:
            self._next_timeout_ratio = worst * _RETAKE_FACTOR
            self.take("idle", trainers)
        sampled = [one.process for one in trainers if one.process.samples]
        if sampled:
            now = self._now()
            self._first_at = self._first_at or now
            # Often at first, so that a job that dies young has left its loop's lines.
            if now - self._routine_at >= min(now - self._first_at, _ROUTINE_SECONDS * 2) / 2:
                self._routine_at = now
                self._post(
                    [Stacks(now, "routine", tuple(_brief(last_sample(process)) for process in sampled))]
                )


def _brief(stack: Stack) -> Stack:
    cut = max(len(stack.frames) - _ROUTINE_INNERMOST_FRAMES, 0)
    return stack._replace(frames=(*(frame for frame in stack.frames[:cut] if frame.own), *stack.frames[cut:]))
