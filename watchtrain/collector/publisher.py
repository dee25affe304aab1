"""Takes each record to all who read the stream: the disk, the collector's own rules, and viewers."""

from collections.abc import Iterable

from watchtrain.collector import faults
from watchtrain.collector.alerts import Alerts
from watchtrain.collector.rule_runner import RuleRunner
from watchtrain.collector.run_writer import RunWriter
from watchtrain.collector.server import Client
from watchtrain.collector.source_text import SourceTexts
from watchtrain.records.lifecycle import Notice
from watchtrain.records.registry import Record
from watchtrain.records.wire import Chunk


class Publisher:
    def __init__(self, writer: RunWriter, rules: RuleRunner, sources: SourceTexts, alerts: Alerts) -> None:
        self._writer = writer
        self._rules = rules
        self._sources = sources
        self._alerts = alerts
        self._viewers: set[Client] = set()
        self._said: set[str] = set()  # the subjects of notices
        self._has_said_where = False

    def add_viewer(self, viewer: Client) -> None:
        self._viewers.add(viewer)
        for chunk in self._writer.unwritten():
            viewer.send(chunk.encode())

    def remove_viewer(self, viewer: Client) -> None:
        self._viewers.discard(viewer)

    def store(self, records: list[Record]) -> None:
        records = [self._sources.complete(item) for item in records]
        if self._writer.needs_new_file:
            self._say_once("disk", self._writer.error)
            self.pass_on(self._writer.begin_file())
            records = [*self._rules.host.findings.values(), *records]
        if records:
            self.pass_on(self._writer.append(records))

    def pass_on(self, chunks: Iterable[Chunk]) -> None:
        """Gives the rules and the viewers what the writer has added to the stream."""
        for chunk in chunks:
            self._rules.note(chunk)
            if self._viewers:
                encoded = chunk.encode()
                for viewer in self._viewers:
                    viewer.send(encoded)

    def notice(self, subject: str, text: str | None) -> None:
        """A problem of watchtrain's own is printed once, and shown to viewers until `text` is None."""
        self._say_once(subject, text)
        if subject in self._said:
            self.store([Notice(subject, text or "")])

    def report_on_recording(self) -> None:
        """Say where the run is stored, once for the whole job, and what has gone wrong with recording it."""
        if self._writer.began_the_run and not self._has_said_where and not self._writer.error:
            self._has_said_where = True
            if not self._alerts.options.quiet:
                self._alerts.notice(f"this run is stored in {self._writer.folder}")
        self.notice("disk", self._writer.error)
        while faults.unreported:
            error = faults.unreported.popleft()
            self.notice(f"fault {type(error).__name__}", f"a task of the collector failed: {error!r}")

    def _say_once(self, subject: str, text: str | None) -> None:
        if text and subject not in self._said:
            self._said.add(subject)
            self._alerts.notice(text)
