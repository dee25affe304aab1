"""Ends the job for `stop_on`. From outside, so it works whatever the trainers are stuck in."""

import contextlib
import signal
import subprocess
import time

import psutil

from watchtrain.common.procfs import Process, read
from watchtrain.records.launch import Launch

# For a script that saves a checkpoint on SIGTERM.
_GRACE_SECONDS = 10.0
_SCANCEL_SECONDS = 5.0


def processes_to_stop(trainers: list[int], launch: Launch) -> list[psutil.Process]:
    """With torchrun's agent first, which would start them again."""
    found = []
    for pid in filter(None, (launch.agent, *trainers)):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # An agent that is younger than its ranks is another process with the same id.
            if pid != launch.agent or Process.of(pid).born <= launch.rank_born + 0.02:
                found.append(process)
    return found


def stop(processes: list[psutil.Process], launch: Launch) -> None:
    """Asks, then insists. What the trainers leave behind, such as a hung loader worker, goes too."""
    trainers = [process for process in processes if process.pid != launch.agent]
    below: list[psutil.Process] = []
    for trainer in trainers:
        with contextlib.suppress(psutil.Error):
            below += [child for child in trainer.children(recursive=True) if child != psutil.Process()]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            _ask_to_end(process)
    _signal_step(launch, "TERM")
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_running, trainers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in (*trainers, *below):
        with contextlib.suppress(psutil.Error):
            _kill(process)
    if time.monotonic() >= deadline:
        _signal_step(launch, "KILL")


def _ask_to_end(process: psutil.Process) -> None:
    """One that would not notice the request gets no grace."""
    if process.pid == 1:
        # From inside its PID namespace, process 1 gets only signals that it handles. Python handles SIGINT.
        noticed = [one for one in (signal.SIGTERM, signal.SIGINT) if _is_listed(process, b"SigCgt:", one)]
    else:
        noticed = [] if _is_listed(process, b"SigIgn:", signal.SIGTERM) else [signal.SIGTERM]
    if noticed:
        process.send_signal(noticed[0])
    else:
        _kill(process)


def _is_listed(process: psutil.Process, name: bytes, number: signal.Signals) -> bool:
    """Whether a signal is in one of the hexadecimal masks of the process's status file."""
    mask = read(f"/proc/{process.pid}/status").partition(b"\n" + name)[2].split()
    return bool(mask and int(mask[0], 16) >> (number - 1) & 1)


def _kill(process: psutil.Process) -> None:
    if process.pid == 1:
        # It is immune to our SIGKILL, but not to the kernel's for having used up its CPU time.
        process.rlimit(psutil.RLIMIT_CPU, (0, 0))
    else:
        process.kill()


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal_step(launch: Launch, name: str) -> None:
    """Other launchers end all ranks when one dies. srun does not, and some may be unwatched."""
    if launch.step:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            command = ["scancel", f"--signal={name}", launch.step]
            subprocess.run(command, capture_output=True, timeout=_SCANCEL_SECONDS)
