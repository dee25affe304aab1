"""Tells people who are not watching, once for each cause. Only `flush` and `close` wait."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from watchtrain.collector import outlets, stopping
from watchtrain.collector.bulletins import Bulletins
from watchtrain.collector.threads import in_background
from watchtrain.model import words
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.findings import SEVERITIES, Finding
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Stopped
from watchtrain.records.registry import Record
from watchtrain.records.wire import Options
from watchtrain.report.closing import closing_lines
from watchtrain.report.findings import finding_json, finding_line
from watchtrain.rules.verdict import Trouble, troubles

# A kind that comes back is told again after this long, and after twice as long each further time.
REPEAT_SECONDS = 600.0
# A warning may turn out to be the symptom of a cause whose rule takes a moment longer.
_SETTLE_SECONDS = 2.0
# `straggler` takes longer still, and may be found on another node.
_SETTLE_AMONG_RANKS_SECONDS = 12.0
_STRAGGLERS_SYMPTOMS = ("input-bound", "low-gpu", "slowdown")
_BULLETIN_SECONDS = 1.0
_STOP_POLL_SECONDS = 0.5
# A scheduler kills all that a job leaves behind, so its last finding has this long to get out.
_LAST_DELIVERY_SECONDS = 0.6
# Lets the reason reach the disk and the log before the signals do their work.
_STOP_DELAY_SECONDS = 0.6
# From the order: all nodes have heard by then and stop together, so none takes it for a failure to retry.
_COMMON_STOP_SECONDS = 2.5


@dataclass
class _Telling:
    """How things stand with one kind of finding."""

    seen: float | None = None  # since when it is active
    level: int = 0  # the severity told of this episode
    told: float = -math.inf
    told_level: int = 0
    times: int = 0


class Alerts:
    def __init__(self, folder: str, launch: Launch, post: Callable[[Record], None]) -> None:
        self.options = Options()
        self._launch, self._post = launch, post
        self._bulletins = Bulletins(folder, launch.attempt) if launch.group else None
        self._agreeing, self._errors, self._commands, self._notifying = (outlets.Outlet() for _ in range(4))
        self._notifier: outlets.Notifier | None = None
        self._tellings: dict[str, _Telling] = {}
        self._complaints: set[str] = set()
        self._closing: list[str] = []
        self._stop_order: Future[Stopped] | None = None
        self._stopping: Future[None] | None = None

    def announce(self, run: Run, host: Host) -> None:
        """Called each second."""
        if self.options.notify and self._notifier is None:
            notifier = self._notifier = outlets.Notifier(self.options.notify)
            self._notifying.put(lambda: self._complain(notifier.prepare()))
        if any(rank.state == "running" for rank in run.ranks_on(host)):
            self._look(run, host, final=False)

    def notice(self, text: str) -> None:
        """Trouble with watchtrain itself; said even when quiet."""
        self._errors.put(lambda: outlets.write_lines([text]))

    def conclude(self, run: Run, host: Host, leads: bool) -> None:
        """This host's trainers have ended. Called again if an exit status changes the verdict."""
        self._look(run, host, final=True)
        lines = closing_lines(run, host)
        if leads and lines != self._closing and not self.options.quiet:
            said, self._closing = self._closing, lines

            def say() -> None:
                if said or self._is_first_to_say("verdict"):
                    self._errors.put(lambda: outlets.write_lines(lines))

            self._agreeing.put(say)

    def flush(self, seconds: float) -> None:
        """Wait that long at most for what is queued for standard error, and a little more for the rest."""
        began = time.monotonic()
        for outlet in (self._agreeing, self._errors):
            outlet.drain(began + seconds)
        if time.monotonic() - max((one.told for one in self._tellings.values()), default=-math.inf) < 1.0:
            for outlet in (self._commands, self._notifying, self._errors):
                outlet.drain(began + _LAST_DELIVERY_SECONDS)

    def close(self) -> None:
        """The collector is about to exit, and no trainer waits for it."""
        began = time.monotonic()
        self._errors.drain(began + 0.25)
        outlets.release_standard_error()
        if self._stopping:
            with contextlib.suppress(Exception):
                self._stopping.result(outlets.COMMAND_SECONDS)
        self._agreeing.drain(began + 2 * _BULLETIN_SECONDS)
        for outlet in (self._commands, self._notifying):
            outlet.drain(began + outlets.COMMAND_SECONDS + 1)

    def _look(self, run: Run, host: Host, *, final: bool) -> None:
        now = time.monotonic()
        alarms = [one for one in troubles(run) if one.finding.active and one.finding.severity != "info"]
        findings = [finding for one in alarms for finding in (one.finding, *one.symptoms) if finding.active]
        for kind in self._tellings.keys() - {finding.kind for finding in findings}:
            self._tellings[kind].seen, self._tellings[kind].level = None, 0
        among_ranks = self._launch.world_size > 1 or len(run.ranks) > 1
        for trouble in alarms:
            doubtful = among_ranks and trouble.finding.kind in _STRAGGLERS_SYMPTOMS
            settle_seconds = _SETTLE_AMONG_RANKS_SECONDS if doubtful else _SETTLE_SECONDS
            if self._is_news(trouble.finding, now, 0.0 if final else settle_seconds):
                self._tell(run, host, trouble)
            for symptom in trouble.symptoms:
                self._cover(symptom)
        if self.options.stop_on and self._stopping is None:
            self._consider_stopping(run, host, findings)

    def _cover(self, symptom: Finding) -> None:
        """Its cause has told of it, for every node."""
        telling = self._tellings.setdefault(symptom.kind, _Telling())
        if symptom.active and telling.level < len(SEVERITIES):
            telling.level = len(SEVERITIES)
            self._agreeing.put(lambda: self._is_first_to_say(f"{symptom.kind}-{symptom.severity}"))

    def _is_news(self, finding: Finding, now: float, settle_seconds: float) -> bool:
        telling = self._tellings.setdefault(finding.kind, _Telling())
        telling.seen = now if telling.seen is None else telling.seen
        level = SEVERITIES.index(finding.severity)
        settled = finding.severity == "critical" or now - telling.seen >= settle_seconds * 0.9
        rested = level > telling.told_level or now - telling.told >= REPEAT_SECONDS * 2 ** (telling.times - 1)
        if level <= telling.level or not settled or not rested:
            return False
        telling.level = telling.told_level = level
        telling.told, telling.times = now, telling.times + 1
        return True

    def _tell(self, run: Run, host: Host, trouble: Trouble) -> None:
        finding, options, notifier = trouble.finding, self.options, self._notifier
        line, job = finding_line(finding), host.opening.job
        title = words.printable(f"{run.name}{f' (job {job})' if job else ''}: {finding.kind}")
        about = {"id": run.id, "name": run.name, "state": run.state, "steps": run.step, "job": job}
        payload = finding_json(finding) | {
            "symptoms": [finding_json(symptom) for symptom in trouble.symptoms],
            "run": about | {"host": host.name},
        }
        folder = next((rank.trainer.folder for rank in run.ranks_on(host) if rank.trainer), "")

        def deliver() -> None:
            if not self._is_first_to_say(f"{finding.kind}-{finding.severity}"):
                return
            if not options.quiet:
                self.notice(line)
            if command := options.on_finding:
                self._commands.put(lambda: self._complain(outlets.run_command(command, payload, folder)))
            if notifier:
                critical = finding.severity == "critical"
                self._notifying.put(lambda: self._complain(notifier.send(title, line, critical=critical)))

        self._agreeing.put(deliver)

    def _is_first_to_say(self, topic: str) -> bool:
        """Better twice than never, where the disk fails or hangs."""
        if bulletins := self._bulletins:
            with contextlib.suppress(Exception):
                asking = in_background(lambda: bulletins.is_first_to_say(topic, REPEAT_SECONDS - 5))
                return asking.result(_BULLETIN_SECONDS)
        return True

    def _complain(self, trouble: str | None) -> None:
        if trouble and trouble not in self._complaints:
            self._complaints.add(trouble)
            self.notice(trouble)

    def _consider_stopping(self, run: Run, host: Host, findings: list[Finding]) -> None:
        bulletins = self._bulletins
        if bulletins and self._stop_order is None:
            self._stop_order = in_background(lambda: _await_stop_order(bulletins))
        cause = next((one for one in findings if one.kind in self.options.stop_on), None)
        if self._stop_order and self._stop_order.done():
            stopped = self._stop_order.result()
        elif cause and run.state == "running":
            stopped = Stopped(cause.kind, cause.message)
        else:
            return
        self._post(stopped)
        running = [
            rank.trainer.pid for rank in run.ranks_on(host) if rank.trainer and rank.state == "running"
        ]
        processes = stopping.processes_to_stop(running, self._launch)

        def say() -> None:
            if self._is_first_to_say("stop"):
                self.notice(f"stopping the job, as stop_on asks, because of {stopped.kind}")

        def stop() -> None:
            time.sleep(_STOP_DELAY_SECONDS)
            if bulletins:
                with contextlib.suppress(Exception):
                    age = in_background(bulletins.stop_order_age_seconds).result(_BULLETIN_SECONDS)
                    time.sleep(min(max(_COMMON_STOP_SECONDS - age, 0.0), _COMMON_STOP_SECONDS))
            stopping.stop(processes, self._launch)

        self._agreeing.put(say)
        if bulletins:
            in_background(lambda: bulletins.order_stop(stopped))
        self._stopping = in_background(stop)


def _await_stop_order(bulletins: Bulletins) -> Stopped:
    while (stopped := bulletins.stop_order()) is None:
        time.sleep(_STOP_POLL_SECONDS)
    return stopped
