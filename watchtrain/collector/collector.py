"""The collector's loop. It leaves what may hang to other threads, and waits for those only briefly."""

import os
import signal
import socket
import time
from collections import deque

from msgspec.structs import replace

from watchtrain.collector import faults, run_claims
from watchtrain.collector.alerts import Alerts
from watchtrain.collector.announcement import Announcement, remove_stale_files
from watchtrain.collector.deadline import find_deadline
from watchtrain.collector.peer_nodes import PeerNodes
from watchtrain.collector.progress.tracker import LengthTracker
from watchtrain.collector.publisher import Publisher
from watchtrain.collector.rule_runner import RuleRunner
from watchtrain.collector.run_writer import RunWriter
from watchtrain.collector.sensors import Sensors
from watchtrain.collector.server import Client, SocketServer
from watchtrain.collector.source_analysis import SourceAnalysis
from watchtrain.collector.source_text import SourceTexts
from watchtrain.collector.stacks import StackSchedule
from watchtrain.collector.stopper import Stopper
from watchtrain.collector.threads import in_background
from watchtrain.collector.trainer_registry import TrainerRegistry
from watchtrain.model.states import combined_state
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import AtPrompt, Muted, Opening, Signalled, State
from watchtrain.records.registry import Record, encode
from watchtrain.records.wire import Options, Sync, Viewer
from watchtrain.rules.crash import crash_finding, restart_expected
from watchtrain.rules.thresholds import thresholds_from
from watchtrain.runs import liveness
from watchtrain.runs.pointers import leave_pointer

# A tick takes the heartbeats and runs the rules. People notice nothing faster, and it costs CPU.
_TICK_SECONDS = 1.0
# A profile takes a row for each line that was sampled, so storing it half as often saves disk.
_TICKS_PER_PROFILE = 2
# Other threads do not wake the loop, so this is how long their records and a signal may wait.
_POLL_SECONDS = 0.2
# A trainer's exit waits for the collector, so the loop then turns quickly.
_EXIT_POLL_SECONDS = 0.005
# Enough for a busy file server. After it, recording starts without the other nodes.
_CLAIM_SECONDS = 10.0
# A script's exit waits for the disk, and a longer delay would be felt.
_FLUSH_SECONDS = 0.5
# By then no trainer waits, so a slow disk gets much longer.
_LAST_FLUSH_SECONDS = 10.0
# The trainer connects before it starts the collector, so one that has not spoken by now is dead.
_NO_TRAINER_SECONDS = 5.0


class Collector:
    def __init__(
        self, listener: socket.socket, path: str, runs: str, launch: Launch, signals: list[int]
    ) -> None:
        self._clock_offset = time.time() - time.monotonic()
        self._signals = signals
        self._announcement = Announcement(path)
        self._posted: deque[Record] = deque()  # by other threads, for the loop to store
        self._concluded: State | None = None
        self._ticks = 0
        self._tick_due = 0.0
        try:
            run_id, launch = in_background(lambda: run_claims.claim_run(runs, launch)).result(_CLAIM_SECONDS)
        except Exception:  # the writer will meet the same disk, and report what is wrong with it
            run_id = run_claims.run_id_of(launch.collector_key)
        opening = Opening(run_id, socket.gethostname(), self._now(), launch.node, launch.attempt, launch.job)
        self._sources = SourceTexts()
        self._analysis = SourceAnalysis(lambda file: self._sources.files.lines(file), self._posted.append)
        self._length = LengthTracker(lambda file: self._sources.files.lines(file), self._posted.append)
        self._server = SocketServer(listener, path)
        self._writer = RunWriter(os.path.join(runs, run_id), launch.attempt, launch.node)
        first_chunks = self._writer.begin_file()
        self._peer_nodes = PeerNodes(self._writer, launch)
        self._rules = RuleRunner(opening, self._peer_nodes)
        self._alerts = Alerts(self._writer.folder, launch)
        self._stopper = Stopper(launch, self._alerts, self._posted.append)
        self._sensors = Sensors(self._posted.extend, self._now)
        self._registry = TrainerRegistry(self._now, self._sensors.recent_oom_kill)
        self._stacks = StackSchedule(self._posted.extend, self._now)
        self._publisher = Publisher(self._writer, self._rules, self._sources, self._alerts)
        self._publisher.pass_on(first_chunks)
        self._publisher.store([opening])
        in_background(lambda: self._posted.extend(filter(None, [find_deadline(launch)])))
        in_background(lambda: leave_pointer(runs))
        in_background(remove_stale_files)

    def serve(self) -> None:
        began = time.monotonic()
        while not self._is_over(began):
            self._turn()
        self._withdraw()
        self._writer.flush(_LAST_FLUSH_SECONDS if self._writer.error is None else 0.0)
        self._alerts.close()
        self._stopper.close()

    def _turn(self) -> None:
        headcount = self._registry.headcount
        for client, records in self._server.poll(self._wait_seconds()):
            self._receive(client, self._sources.receive(records))
        is_due = time.monotonic() >= self._tick_due or bool(self._signals)
        self._store_news(thorough=is_due)
        # A death brings the tick forward, so that its alert goes out before other nodes' ranks die of it.
        if is_due or self._registry.headcount != headcount:
            self._tick_due = time.monotonic() + _TICK_SECONDS
            if self._registry.running:
                self._tick()
        if self._registry.has_outcome:
            self._conclude()
        self._acknowledge()

    def _wait_seconds(self) -> float:
        if self._registry.awaits_exit:
            return _EXIT_POLL_SECONDS
        return min(max(self._tick_due - time.monotonic(), 0.0), _POLL_SECONDS)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset

    def _is_over(self, began: float) -> bool:
        if not self._registry.trainers:
            return not self._server.clients and time.monotonic() - began > _NO_TRAINER_SECONDS
        return all(trainer.done for trainer in self._registry.trainers.values())

    def _receive(self, client: Client, records: list[Record]) -> None:
        for item in records:
            if isinstance(item, Viewer):
                self._publisher.add_viewer(client)
            elif isinstance(item, Options):
                self._configure(item)
        stored, sync = self._registry.receive(client, records)
        self._analysis.note(stored)
        self._length.note(records)
        self._publisher.store(stored)
        if any(isinstance(item, AtPrompt) and item.since for item in stored):
            self._conclude_cell()
        if sync is not None:
            trainer = self._registry.trainer_at(client)
            trainer.syncs.append((sync, self._writer.position))
            if trainer.has_ended:
                self._writer.flush(_FLUSH_SECONDS if self._registry.running else 0.0)
        if not client.is_open:
            self._publisher.remove_viewer(client)

    def _configure(self, options: Options) -> None:
        self._alerts.options = options
        self._rules.engine.muted = options.mute
        self._publisher.store([Muted(options.mute)])
        try:
            self._rules.engine.thresholds = thresholds_from(options.thresholds or {})
        except ValueError as error:
            self._publisher.notice("thresholds", f"{error}; the default thresholds stand")
        self._stopper.configure(options, self._rules.engine.thresholds)

    def _store_posted(self) -> None:
        self._publisher.store([self._posted.popleft() for _ in range(len(self._posted))])

    def _store_news(self, *, thorough: bool) -> None:
        self._store_posted()
        urgent = self._registry.deaths(thorough=thorough)
        if self._stopper.must_kill_container:
            urgent += self._registry.end_all()
        while self._signals:
            urgent.append(Signalled(self._now(), signal.Signals(self._signals.pop()).name))
        self._publisher.store(urgent)
        if urgent:
            self._writer.flush()  # the scheduler's SIGKILL may follow at any moment
        if self._writer.stack_requested.is_set() and self._stacks.is_free:
            self._writer.stack_requested.clear()
            self._stacks.take("request", self._registry.running)

    def _tick(self) -> None:
        self._concluded = None
        self._ticks += 1
        profiles = [] if self._ticks % _TICKS_PER_PROFILE else self._registry.profiles()
        self._publisher.store(self._registry.heartbeats() + profiles + self._registry.suspensions())
        self._publisher.report_on_recording()
        self._run_rules()
        ranks = self._rules.ranks
        running = self._registry.running
        devices = [device for rank in ranks for device in rank.facts(CudaDevice)]
        self._sensors.follow({trainer.rank: trainer.trainer.pid for trainer in running}, devices)
        self._stacks.look(running, ranks, self._rules.engine.thresholds)
        self._summarize()

    def _run_rules(self, *, final: bool = False) -> None:
        if final:
            self._analysis.wait(_FLUSH_SECONDS / 2)
            self._length.wait(_FLUSH_SECONDS / 2)
            self._store_posted()
        changes = self._rules.evaluate(self._now(), final=final)
        if changes:
            self._publisher.store([*changes])
            self._rules.catch_up()
        for kind, error in self._rules.engine.failures.items():
            faults.print_if_debugging(error)
            self._publisher.notice(f"rule {kind}", f"the check for {kind} failed: {error!r}")
        self._alerts.announce(self._rules.run, self._rules.host)
        self._stopper.look(self._rules.run, self._rules.host)

    def _conclude(self) -> None:
        """Stores and prints the verdict. The last trainer's exit waits for this."""
        state = combined_state([one.ending.state for one in self._registry.trainers.values() if one.ending])
        if state == self._concluded:
            return
        if self._concluded is None:
            if (called_off := self._stopper.call_off(state)) is not None:
                self._publisher.store([called_off])
            self._peer_nodes.hurry(_FLUSH_SECONDS / 2)
            self._publisher.store(self._registry.profiles())
            self._run_rules(final=True)
        self._concluded = state
        self._rules.catch_up()
        self._keep_crash(state)
        self._summarize()
        self._writer.flush(_FLUSH_SECONDS)
        self._publisher.report_on_recording()
        self._alerts.conclude(self._rules.run, self._rules.host, self._peer_nodes.leads)
        self._stopper.look(self._rules.run, self._rules.host)
        self._alerts.flush(_FLUSH_SECONDS / 2)
        self._withdraw()

    def _conclude_cell(self) -> None:
        """A notebook's cell waits for this, so that its findings are printed under it."""
        self._publisher.store(self._registry.profiles())
        self._run_rules(final=True)
        self._summarize()
        self._alerts.conclude(self._rules.run, self._rules.host, leads=False)
        self._alerts.flush(_FLUSH_SECONDS / 2)
        self._writer.flush()

    def _keep_crash(self, state: State) -> None:
        """Readers work out only why the latest attempt died, so a crash is stored in case of a restart."""
        death = crash_finding(self._rules.run)
        if death and death.kind == "crash" and (state == "failed" or restart_expected(self._rules.run)):
            self._publisher.store([death])

    def _acknowledge(self) -> None:
        """Tells each trainer how much of its ring is on disk, so that it can use that room again."""
        for trainer in self._registry.trainers.values():
            number = None
            while trainer.syncs and (self._concluded or self._writer.has_stored(trainer.syncs[0][1])):
                number, _ = trainer.syncs.popleft()
            if number is not None and trainer.client.is_open:
                trainer.client.send(encode(Sync(number, os.getpid())))
            if trainer.has_outcome and not trainer.client.is_open:
                trainer.client.release()

    def _summarize(self) -> None:
        trainers = [
            (one.trainer.pid, one.started) for one in self._registry.running if one.started is not None
        ]
        summary = replace(
            self._rules.summary(),
            stream=self._writer.stream,
            machine=liveness.this_machine(),
            processes=((os.getpid(), liveness.start_time(os.getpid()) or 0.0), *trainers),
        )
        self._writer.summary = summary
        if self._announcement.update(summary, disk_fails=self._writer.error is not None):
            self._writer.flush()

    def _withdraw(self) -> None:
        self._announcement.withdraw()
        self._server.stop_listening()
