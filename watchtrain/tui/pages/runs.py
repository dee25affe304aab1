"""All runs and jobs, live."""

import threading
import time
from collections.abc import Hashable
from typing import ClassVar

from textual.binding import BindingType

from watchtrain.common import formatting
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import list_runs
from watchtrain.runs.summary import Summary
from watchtrain.tui.keys import OVERLAY, Hint
from watchtrain.tui.pages.base import NoticeText, TablePage
from watchtrain.tui.reader import RunReader
from watchtrain.tui.state import DashboardState
from watchtrain.tui.table import TableColumn
from watchtrain.tui.text import Line, bar, kind_span, state_span
from watchtrain.tui.theme import SERIES_COUNT, Color, series_color

_LIST_SECONDS = 1.5
_LIST_SHARE = 0.05  # of the time, where there are so many runs that listing them is slow


class RunsPage(TablePage[Summary]):
    TITLE = "Runs"
    NEEDS_RUN = False
    FILTERS = True
    BINDINGS: ClassVar[list[BindingType]] = [OVERLAY]
    COLUMNS = (
        TableColumn(""),
        TableColumn("name", max_width=24),
        TableColumn("id", drop_order=6),
        TableColumn("job", drop_order=3, max_width=16),
        TableColumn("state"),
        TableColumn("step", right=True),
        TableColumn("", drop_order=8),
        TableColumn("ETA", right=True, drop_order=1),
        TableColumn("loss", right=True, drop_order=2),
        TableColumn("started", right=True, drop_order=4),
        TableColumn("host", drop_order=7, max_width=16),
        TableColumn("size", right=True, drop_order=9),
        TableColumn("worst finding", max_width=18),
    )

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._found: list[Summary] | RunError | None = None
        self._list_at = 0.0

    def hints(self) -> list[Hint]:
        return [("move(1)", ""), ("open", "open"), ("overlay", ""), ("filter", "")]

    def draw(self) -> NoticeText | None:
        if time.monotonic() >= self._list_at:
            self._list_at = float("inf")
            threading.Thread(target=self._list, name="runs", daemon=True).start()
        found = self._found
        self.show_items([run for run in found if self._wanted(run)] if isinstance(found, list) else [])
        if found is None:
            return ("Looking…",)
        if isinstance(found, RunError):
            return "The runs cannot be listed", str(found)
        if not self.selected:
            return (f"No run matches “{self.filter}”" if found else "No runs yet",)
        return None

    def identity(self, item: Summary) -> Hashable:
        return item.id

    def action_open(self) -> None:
        if run := self.selected:
            self.state.watch([self._reader_of(run) or RunReader(self._reference(run))])
            self.state.page = "Overview"

    def action_overlay(self) -> None:
        run = self.selected
        if not run:
            return
        readers = [reader for reader in self.state.readers if not reader.waiting]
        present = self._reader_of(run)
        if present and len(readers) == 1:
            self.state.say("This run is open: choose another to overlay")
        elif present:
            self.state.watch([reader for reader in readers if reader is not present])
        elif len(readers) >= SERIES_COUNT:
            self.state.say(f"At most {SERIES_COUNT} runs can be overlaid")
        else:
            self.state.watch([*readers, RunReader(self._reference(run))])
            self.state.say("Overlaid: see the Overview")

    def _wanted(self, run: Summary) -> bool:
        return self.matches(
            f"{run.name} {run.id} {run.job or ''} {run.state} {run.host} {run.worst_kind or ''}"
        )

    def _list(self) -> None:
        started = time.monotonic()
        try:
            self._found = list_runs(self.state.remote_host)
        except RunError as error:
            self._found = error
        self._list_at = started + max(_LIST_SECONDS, (time.monotonic() - started) / _LIST_SHARE)
        self.state.on_news()

    def _reference(self, run: Summary) -> str:
        return f"{self.state.remote_host}:{run.id}" if self.state.remote_host else run.id

    def _reader_of(self, run: Summary) -> RunReader | None:
        loaded = [view.reader for view in self.state.runs if view.run.id == run.id]
        loading = [reader for reader in self.state.readers if reader.reference == self._reference(run)]
        return next(iter(loaded + loading), None)

    def cells(self, item: Summary) -> list[Line]:
        run = item
        reader = self._reader_of(run)
        total = run.total_steps
        worst: Line = []
        if run.worst_kind and run.worst_severity:
            worst.append(kind_span(run.worst_kind, run.worst_severity))
        if run.worst_message:
            worst.append((f"  {run.worst_message}" if worst else run.worst_message, Color.MUTED))
        age = time.time() - run.started
        return [
            [("━", series_color(self.state.readers.index(reader)))]
            if reader in self.state.readers and reader
            else [(" ", Color.TEXT)],
            [(run.name, Color.STRONG)],
            [(run.id, Color.MUTED)],
            [(run.job, Color.TEXT)] if run.job else [],
            [state_span(run.state, stalled=run.worst_kind == "stall")],
            [(f"{run.step:,}", Color.TEXT), (f"/{total:,}" if total else "", Color.MUTED)],
            bar(run.step / total, 10, Color.ACCENT) if total else [],
            [] if run.eta_seconds is None else [(formatting.duration(round(run.eta_seconds)), Color.TEXT)],
            [] if run.loss is None else [(formatting.number(run.loss), Color.TEXT)],
            [(f"{formatting.duration(max(round(age), 1))} ago", Color.MUTED)] if run.started else [],
            [(run.host, Color.MUTED)],
            [(formatting.size(run.size_bytes), Color.MUTED)],
            worst,
        ]
