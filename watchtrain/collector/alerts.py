"""Sends an alert for each cause, once, to people who are not watching. Only `flush` and `close` wait."""

import contextlib
import math
import os
import time
from dataclasses import dataclass

from watchtrain.collector import alert_sinks
from watchtrain.collector.alert_sinks import Notifier, Sink
from watchtrain.collector.marker_files import MARKER_WAIT_SECONDS, MarkerFiles
from watchtrain.collector.threads import in_background
from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records.findings import SEVERITIES, Finding, kind_of
from watchtrain.records.launch import Launch
from watchtrain.records.wire import Options
from watchtrain.report.closing import closing_lines
from watchtrain.report.findings import finding_json, finding_line
from watchtrain.rules.grouping import FindingGroup, finding_groups

# A kind that comes back is told again after this long, and after twice as long each further time.
REPEAT_SECONDS = 600.0
# A little less, so that a node's repeat is not held back by the marker file of its own last alert.
_QUIET_SECONDS = REPEAT_SECONDS - 5
# A warning may turn out to be the symptom of a cause whose rule takes a moment longer.
_SETTLE_SECONDS = 2.0
# `straggler` takes longer still, and may be found on another node.
_SETTLE_AMONG_RANKS_SECONDS = 12.0
# Ticks are not exactly a second apart, and one that comes a little early still counts.
_TICK_JITTER_SECONDS = 0.2
# A scheduler kills all that a job leaves behind, so its last finding has this long to get out.
_LAST_DELIVERY_SECONDS = 0.6


@dataclass
class _AlertState:
    """How things stand with one kind of finding."""

    seen: float | None = None  # since when it is active
    level: int = 0  # the highest severity that was alerted since then
    told: float = -math.inf  # when the last alert went out
    told_level: int = 0
    times: int = 0


class Alerts:
    def __init__(self, folder: str, launch: Launch) -> None:
        self.options = Options()
        self.marker_files = MarkerFiles(folder, launch.attempt) if launch.launch_key else None
        self._launch = launch
        self._electing = Sink()  # settles which node gives an alert, then hands it to the sinks below
        self._errors = Sink()
        self._commands = Sink()
        self._notifying = Sink()
        self._notifier: Notifier | None = None
        self._states: dict[str, _AlertState] = {}
        self._complaints: set[str] = set()
        self._closing: list[str] = []
        if launch.lacks_secret_options and launch.node == 0:
            self.notice(
                "on_finding and notify cannot reach the job's first host: "
                f"start watchtrain run on {os.uname().nodename}"
            )

    def announce(self, run: Run, host: Host) -> None:
        """Called each second."""
        if self.options.notify and self._notifier is None:
            notifier = Notifier(self.options.notify)
            self._notifier = notifier
            self._notifying.put(lambda: self._complain(notifier.prepare()))
        if any(rank.state == "running" for rank in run.ranks_on(host)):
            self._look(run, host, final=False)

    def notice(self, text: str) -> None:
        """A problem of watchtrain's own. It is printed even when quiet."""
        self._errors.put(lambda: alert_sinks.write_lines([text]))

    def warn_of_stop(self, run: Run, host: Host, topic: str, text: str, quiet_seconds: float) -> None:
        """Said even when quiet, and sent, unless another node has said that topic within that time."""
        title = _title(run, host, "stop_on")

        def deliver() -> None:
            if self._is_first_to_say(topic, quiet_seconds):
                self.notice(text)
            if self._is_first_to_send(topic, quiet_seconds):
                self._notify(title, text, critical=True)

        self._electing.put(deliver)

    def conclude(self, run: Run, host: Host, leads: bool) -> None:
        """This host's trainers have ended. Called again if an exit status changes the verdict."""
        self._look(run, host, final=True)
        lines = closing_lines(run, host)
        if leads and lines != self._closing and not self.options.quiet:
            said = self._closing
            self._closing = lines

            def say() -> None:
                if said or self._is_first_to_say("verdict"):
                    self._errors.put(lambda: alert_sinks.write_lines(lines))

            self._electing.put(say)

    def flush(self, seconds: float) -> None:
        """Wait that long at most for what is queued for standard error, and a little more for the rest."""
        began = time.monotonic()
        for sink in (self._electing, self._errors):
            sink.drain(began + seconds)
        if time.monotonic() - max((one.told for one in self._states.values()), default=-math.inf) < 1.0:
            for sink in (self._commands, self._notifying, self._errors):
                sink.drain(began + _LAST_DELIVERY_SECONDS)

    def close(self) -> None:
        """The collector is about to exit, and no trainer waits for it."""
        began = time.monotonic()
        self._errors.drain(began + 0.25)
        alert_sinks.release_standard_error()
        self._electing.drain(began + 2 * MARKER_WAIT_SECONDS)
        for sink in (self._commands, self._notifying):
            sink.drain(began + alert_sinks.COMMAND_SECONDS + 1)

    def _look(self, run: Run, host: Host, *, final: bool) -> None:
        now = time.monotonic()
        alarms = [one for one in finding_groups(run) if one.finding.active and one.finding.severity != "info"]
        findings = [finding for one in alarms for finding in (one.finding, *one.symptoms) if finding.active]
        for kind in self._states.keys() - {finding.kind for finding in findings}:
            self._states[kind].seen = None
            self._states[kind].level = 0
        among_ranks = self._launch.world_size > 1 or len(run.ranks) > 1
        for group in alarms:
            may_be_straggler = among_ranks and "straggler" in kind_of(group.finding.kind).causes
            settle_seconds = _SETTLE_AMONG_RANKS_SECONDS if may_be_straggler else _SETTLE_SECONDS
            if self._is_news(group.finding, now, 0.0 if final else settle_seconds):
                self._tell(run, host, group)
            for symptom in group.symptoms:
                self._suppress(symptom)

    def _suppress(self, symptom: Finding) -> None:
        """The alert about its cause names this symptom, so no node is to give it an alert of its own."""
        state = self._states.setdefault(symptom.kind, _AlertState())
        if symptom.active and state.level < len(SEVERITIES):
            state.level = len(SEVERITIES)
            self._electing.put(lambda: self._is_first_to_say(_topic(symptom)))
            self._electing.put(lambda: self._is_first_to_send(_topic(symptom)))

    def _is_news(self, finding: Finding, now: float, settle_seconds: float) -> bool:
        state = self._states.setdefault(finding.kind, _AlertState())
        state.seen = now if state.seen is None else state.seen
        level = SEVERITIES.index(finding.severity)
        settled = finding.severity == "critical" or now - state.seen >= settle_seconds - _TICK_JITTER_SECONDS
        may_repeat = level > state.told_level or now - state.told >= REPEAT_SECONDS * 2 ** (state.times - 1)
        if level <= state.level or not settled or not may_repeat:
            return False
        state.level = level
        state.told_level = level
        state.told = now
        state.times += 1
        return True

    def _tell(self, run: Run, host: Host, group: FindingGroup) -> None:
        finding = group.finding
        line = finding_line(finding)
        title = _title(run, host, finding.kind)
        job = host.opening.job
        about = {"id": run.id, "name": run.name, "state": run.state, "steps": run.step, "job": job}
        payload = finding_json(finding) | {
            "symptoms": [finding_json(symptom) for symptom in group.symptoms],
            "run": about | {"host": host.name},
        }
        folder = next((rank.trainer.folder for rank in run.ranks_on(host) if rank.trainer), "")

        def deliver() -> None:
            if self._is_first_to_say(_topic(finding)) and not self.options.quiet:
                self.notice(line)
            if not self._is_first_to_send(_topic(finding)):
                return
            if command := self.options.on_finding:
                self._commands.put(lambda: self._complain(alert_sinks.run_command(command, payload, folder)))
            self._notify(title, line, critical=finding.severity == "critical")

        self._electing.put(deliver)

    def _notify(self, title: str, body: str, *, critical: bool) -> None:
        if notifier := self._notifier:
            self._notifying.put(lambda: self._complain(notifier.send(title, body, critical=critical)))

    def _is_first_to_say(self, topic: str, quiet_seconds: float = _QUIET_SECONDS) -> bool:
        """True also where the disk fails or hangs, since a second alert is better than none."""
        if marker_files := self.marker_files:
            with contextlib.suppress(Exception):
                asking = in_background(lambda: marker_files.is_first_to_say(topic, quiet_seconds))
                return asking.result(MARKER_WAIT_SECONDS)
        return True

    def _is_first_to_send(self, topic: str, quiet_seconds: float = _QUIET_SECONDS) -> bool:
        """Decided apart from who prints it, since a node that lacks these options must leave it to others."""
        can_send = bool(self.options.on_finding or self.options.notify)
        return can_send and self._is_first_to_say(f"send-{topic}", quiet_seconds)

    def _complain(self, error: str | None) -> None:
        if error and error not in self._complaints:
            self._complaints.add(error)
            self.notice(error)


def _topic(finding: Finding) -> str:
    return f"{finding.kind}-{finding.severity}"


def _title(run: Run, host: Host, subject: str) -> str:
    job = f" (job {host.opening.job})" if host.opening.job else ""
    return formatting.printable(f"{run.name}{job}: {subject}")
