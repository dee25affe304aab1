"""Takes the stacks of trainers and workers, without stopping or signalling them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time

import psutil

from watchtrain.collector.trainer_state import FRESH_SECONDS, SampledProcess
from watchtrain.common import user_code
from watchtrain.common.procfs import read
from watchtrain.records.stacks import Activity, Frame, Stack

_SPY_SECONDS = 3.0
_MAX_SPY_SECONDS = 8.0
_CPU_WINDOW_SECONDS = 0.2
_MAX_PROCESSES = 256
# By a part of the name of the kernel function that a thread sleeps in. The first match counts.
_WAITS: dict[str, Activity] = {"nanosleep": "sleeping", "futex": "lock", "lock": "lock", "do_wait": "child"}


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
        overdue = process.silent_seconds > 1.3 and time.monotonic() - began < _MAX_SPY_SECONDS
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
    if cpu_share > 0.3 or (cpu_share and status == psutil.STATUS_RUNNING):
        return "spinning"
    return _wait_of(f"/proc/{process.pid}/task/{_thread(process)}")


def _wait_of(task: str) -> Activity:
    function = read(f"{task}/wchan").decode()
    if function in ("", "0"):
        return "unknown"
    # Before Python 3.11, time.sleep is a select() whose first argument, the number of files, is zero.
    if ("select" in function or "poll_schedule" in function) and read(f"{task}/syscall").split()[1:2] == [
        b"0x0"
    ]:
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
        file, name = entry["filename"], entry["name"]
        if user_code.is_worker_entry(file, name):
            break
        stack.append(
            user_code.frame_at(file, entry["line"], name, file in own_files or user_code.is_own(file))
        )
    return user_code.shortened(stack[::-1])
