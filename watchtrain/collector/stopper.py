"""Carries out `stop_on`: warns, agrees with the other nodes, and has this node's trainers ended."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future

from watchtrain.collector import stopping
from watchtrain.collector.alerts import REPEAT_SECONDS, Alerts
from watchtrain.collector.marker_files import MARKER_WAIT_SECONDS, MarkerFiles
from watchtrain.collector.threads import in_background
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Stopped
from watchtrain.records.registry import Record
from watchtrain.records.wire import Options
from watchtrain.rules.stop_on import Countdown, Countdowns, why_useless
from watchtrain.rules.thresholds import Thresholds

_ORDER_POLL_SECONDS = 0.5
# The finding's own alert goes out first, and a finding that passes at once needs no warning.
_WARNING_DELAY_SECONDS = 3.0
# Lets the reason reach the disk and the log before the signals do their work.
_STOP_DELAY_SECONDS = 0.6
# From the order: all nodes have heard by then and stop together, so none takes it for a failure to retry.
_COMMON_STOP_SECONDS = 2.5
# Longer than a stop takes, with its grace and its calls of scancel.
_CLOSE_SECONDS = 30.0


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

    def close(self) -> None:
        if self._stopping:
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
        processes = stopping.processes_to_stop(running, self._launch)
        marker_files = self._marker_files

        def stop() -> None:
            time.sleep(_STOP_DELAY_SECONDS)
            if marker_files:
                with contextlib.suppress(Exception):
                    age = in_background(marker_files.stop_order_age_seconds).result(MARKER_WAIT_SECONDS)
                    time.sleep(min(max(_COMMON_STOP_SECONDS - age, 0.0), _COMMON_STOP_SECONDS))
            stopping.stop(processes, self._launch)

        self._post(stopped)
        text = f"stopping the job, as stop_on asks, because of {stopped.kind}"
        self._alerts.warn_of_stop(run, host, "stop", text, REPEAT_SECONDS)
        if marker_files:
            in_background(lambda: marker_files.order_stop(stopped))
        self._stopping = in_background(stop)


def _await_order(marker_files: MarkerFiles) -> Stopped:
    while (stopped := marker_files.stop_order()) is None:
        time.sleep(_ORDER_POLL_SECONDS)
    return stopped
