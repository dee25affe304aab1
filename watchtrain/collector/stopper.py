"""Carries out `stop_on`: warns, agrees with the other nodes, and ends this node's trainers.

They are ended from outside, so it works whatever they are stuck in.
"""

import contextlib
import math
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import psutil

from watchtrain.collector.alerts import REPEAT_SECONDS, Alerts
from watchtrain.collector.marker_files import MARKER_WAIT_SECONDS, MarkerFiles
from watchtrain.collector.threads import in_background
from watchtrain.common.procfs import Process, read
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import State, Stopped
from watchtrain.records.registry import Record
from watchtrain.records.wire import Options
from watchtrain.rules.stop_on import Countdown, Countdowns, why_useless
from watchtrain.rules.thresholds import Thresholds

# Several looks fit into the time that the nodes have to hear of the order.
_ORDER_POLL_SECONDS = 0.5
# The finding's own alert goes out first, and a finding that passes at once needs no warning.
_WARNING_DELAY_SECONDS = 3.0
# Lets the reason reach the disk and the log before the signals do their work.
_STOP_DELAY_SECONDS = 0.6
# All nodes stop this long after the order was written. One that stopped early would look like a
# failure to the others' launchers, which would restart the job.
_COMMON_STOP_SECONDS = 2.5
# Longer than a stop takes, with its grace and its calls of scancel.
_CLOSE_SECONDS = 30.0
# The kernel gives start times in hundredths of a second.
_CLOCK_ERROR_SECONDS = 0.02
# For a script that saves a checkpoint on SIGTERM.
_GRACE_SECONDS = 10.0
# scancel retries for long when the controller is down, and the local kill must not wait for that.
_SCANCEL_SECONDS = 5.0


class Stopper:
    def __init__(self, launch: Launch, alerts: Alerts, post: Callable[[Record], None]) -> None:
        self._launch = launch
        self._alerts = alerts
        self._marker_files = alerts.marker_files
        self._post = post
        self._kinds: tuple[str, ...] = ()
        self._thresholds = Thresholds()
        self._countdowns = Countdowns()
        self._warned: dict[str, float] = {}  # when, by kind
        self._order: Future[Stopped] | None = None
        self._stopping: Future[None] | None = None
        self._stopped: Stopped | None = None
        self._outcome_claimed = threading.Lock()  # taken for good by the first of the signals and `call_off`
        self._is_called_off = False
        self._process_one: psutil.Process | None = None

    @property
    def must_kill_container(self) -> bool:
        """Process 1 has to be killed, and the collector will die with it. So `close` does that, last."""
        return self._process_one is not None

    def configure(self, options: Options, thresholds: Thresholds) -> None:
        """Called for each trainer that joins."""
        if options.stop_on != self._kinds and self._launch.node == 0:
            for line in why_useless(options.stop_on, options.mute):
                self._alerts.notice(line)
        self._kinds = options.stop_on
        self._thresholds = thresholds
        marker_files = self._marker_files
        if self._kinds and marker_files and self._order is None:
            self._order = in_background(lambda: _await_order(marker_files))

    def look(self, run: Run, host: Host) -> None:
        """Called each second, and when this node's trainers have ended."""
        if not self._kinds or self._stopping or run.state != "running":
            return
        if self._order and self._order.done():
            self._stop(run, host, self._order.result())
            return
        for countdown in self._countdowns.look(run, time.monotonic(), self._kinds, self._thresholds):
            if countdown.is_due:
                self._stop(run, host, Stopped(countdown.finding.kind, countdown.finding.message))
                return
            self._warn(run, host, countdown)

    def call_off(self, state: State) -> Stopped | None:
        """This node's trainers have ended. If they did so before any signal, returns the record that says so.

        After a failure the stop still stands wherever it has other ranks to end, or a restart to prevent.
        """
        is_alone = self._launch.world_size == 1 and not self._launch.agent
        if (
            self._stopped
            and (state == "finished" or is_alone)
            and self._outcome_claimed.acquire(blocking=False)
        ):
            self._is_called_off = True
            return self._stopped._replace(called_off=True)
        return None

    def close(self) -> None:
        if self._process_one:
            # It is immune to our SIGKILL, but not to the kernel's for having used up its CPU time.
            with contextlib.suppress(psutil.Error):
                self._process_one.rlimit(psutil.RLIMIT_CPU, (0, 0))
        if self._stopping and not self._is_called_off:
            with contextlib.suppress(Exception):
                self._stopping.result(_CLOSE_SECONDS)

    def _warn(self, run: Run, host: Host, countdown: Countdown) -> None:
        """Once for each countdown, and no more often than half its length if the finding comes and goes."""
        kind = countdown.finding.kind
        now = time.monotonic()
        since_warned = now - self._warned.get(kind, -math.inf)
        half = countdown.seconds / 2
        is_unsaid = since_warned > max(now - countdown.began, half)
        if is_unsaid and countdown.counted_seconds >= min(_WARNING_DELAY_SECONDS, half):
            self._warned[kind] = now
            self._alerts.warn_of_stop(run, host, f"countdown-{kind}", countdown.warning, half)

    def _stop(self, run: Run, host: Host, stopped: Stopped) -> None:
        running = [
            rank.trainer.pid for rank in run.ranks_on(host) if rank.trainer and rank.state == "running"
        ]
        processes = _processes_to_stop(running, self._launch)
        marker_files = self._marker_files

        def stop() -> None:
            time.sleep(_STOP_DELAY_SECONDS)
            if marker_files:
                with contextlib.suppress(Exception):
                    age = in_background(marker_files.stop_order_age_seconds).result(MARKER_WAIT_SECONDS)
                    time.sleep(min(max(_COMMON_STOP_SECONDS - age, 0.0), _COMMON_STOP_SECONDS))
            if self._outcome_claimed.acquire(blocking=False):
                _end(processes, self._launch, self._kill)

        self._stopped = stopped
        self._post(stopped)
        text = f"stopping the job, as stop_on asks, because of {stopped.kind}"
        self._alerts.warn_of_stop(run, host, "stop", text, REPEAT_SECONDS)
        if marker_files:
            in_background(lambda: marker_files.order_stop(stopped))
        self._stopping = in_background(stop)

    def _kill(self, process: psutil.Process) -> None:
        if process.pid == 1:
            self._process_one = process
        else:
            process.kill()


def _await_order(marker_files: MarkerFiles) -> Stopped:
    while (stopped := marker_files.stop_order()) is None:
        time.sleep(_ORDER_POLL_SECONDS)
    return stopped


def _processes_to_stop(trainers: list[int], launch: Launch) -> list[psutil.Process]:
    """With torchrun's agent first, which would start them again."""
    found = []
    for pid in filter(None, (launch.agent, *trainers)):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # An agent that is younger than its ranks is another process with the same id.
            if pid != launch.agent or Process(pid).born <= launch.rank_born + _CLOCK_ERROR_SECONDS:
                found.append(process)
    return found


def _end(processes: list[psutil.Process], launch: Launch, kill: Callable[[psutil.Process], None]) -> None:
    """Sends SIGTERM, and kills what is left after the grace period, such as a hung loader worker."""
    trainers = [process for process in processes if process.pid != launch.agent]
    below: list[psutil.Process] = []
    for trainer in trainers:
        with contextlib.suppress(psutil.Error):
            below += [child for child in trainer.children(recursive=True) if child != psutil.Process()]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if not _ask_to_end(process):
                kill(process)
    _signal_step(launch, "TERM")
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_running, trainers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in (*trainers, *below):
        with contextlib.suppress(psutil.Error):
            kill(process)
    if time.monotonic() >= deadline:
        _signal_step(launch, "KILL")


def _ask_to_end(process: psutil.Process) -> bool:
    """False if it would not notice the request, so that there is no point in waiting for it."""
    if process.pid == 1:
        # From inside its PID namespace, process 1 gets only signals that it handles. Python handles SIGINT.
        noticed = [one for one in (signal.SIGTERM, signal.SIGINT) if _is_listed(process, b"SigCgt:", one)]
    else:
        noticed = [] if _is_listed(process, b"SigIgn:", signal.SIGTERM) else [signal.SIGTERM]
    if noticed:
        process.send_signal(noticed[0])
    return bool(noticed)


def _is_listed(process: psutil.Process, name: bytes, number: signal.Signals) -> bool:
    """Whether a signal is in one of the hexadecimal masks of the process's status file."""
    mask = read(f"/proc/{process.pid}/status").partition(b"\n" + name)[2].split()
    return bool(mask and int(mask[0], 16) >> (number - 1) & 1)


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
