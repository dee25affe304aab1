"""All runs and jobs, live."""

import threading
import time

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import SERIES_COUNT, Ink, series_ink
from watchtrain.common import formatting
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import list_runs
from watchtrain.runs.summary import Summary
from watchtrain.tui.pages.lists import ListPage
from watchtrain.tui.pages.page import draw_notice
from watchtrain.tui.prose import Line, bar
from watchtrain.tui.scrolling import Column
from watchtrain.tui.session import Session
from watchtrain.tui.signs import kind_span, state_span
from watchtrain.tui.source import Source

_LIST_SECONDS = 1.5
_LIST_SHARE = 0.05  # of the time, where there are so many runs that listing them is slow


class RunsPage(ListPage):
    title = "Runs"
    needs_run = False
    filter = ""
    columns = (
        Column(""),
        Column("name", most=24),
        Column("id", rank=6),
        Column("job", rank=3, most=16),
        Column("state"),
        Column("step", right=True),
        Column("", rank=8),
        Column("ETA", right=True, rank=1),
        Column("loss", right=True, rank=2),
        Column("started", right=True, rank=4),
        Column("host", rank=7, most=16),
        Column("size", right=True, rank=9),
        Column("worst finding", most=18),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._found: list[Summary] | RunError | None = None
        self._listed: list[Summary] = []
        self._list_at = 0.0

    @property
    def hints(self) -> list[tuple[str, str]]:
        return [("down", ""), ("open", "open"), ("overlay", ""), ("filter", "")]

    def draw(self, grid: Grid, area: Rect) -> None:
        if time.monotonic() >= self._list_at:
            self._list_at = float("inf")
            threading.Thread(target=self._list, name="runs", daemon=True).start()
        found = self._found
        chosen = [run.id for run in self._listed[self.listing.chosen :][:1]]
        self._listed = [run for run in (found if isinstance(found, list) else ()) if self._wanted(run)]
        self.listing.chosen = next((n for n, run in enumerate(self._listed) if run.id in chosen), 0)
        if isinstance(found, RunError):
            draw_notice(grid, area, "The runs cannot be listed", str(found))
        elif not self._listed:
            nothing = f"No run matches “{self.filter}”" if found else "No runs yet"
            draw_notice(grid, area, "Looking…" if found is None else nothing)
        else:
            self.listing.draw(grid, area, len(self._listed), lambda index: self._row(self._listed[index]))

    def do_open(self) -> None:
        if self._listed:
            run = self._listed[self.listing.chosen]
            self.session.watch([self._open_source(run) or Source(self._reference(run))])
            self.session.page = "Overview"

    def do_overlay(self) -> None:
        if not self._listed:
            return
        run = self._listed[self.listing.chosen]
        sources, present = (
            [source for source in self.session.sources if not source.waiting],
            self._open_source(run),
        )
        if present and len(sources) == 1:
            self.session.say("This run is open: choose another to overlay")
        elif present:
            self.session.watch([source for source in sources if source is not present])
        elif len(sources) >= SERIES_COUNT:
            self.session.say(f"At most {SERIES_COUNT} runs can be overlaid")
        else:
            self.session.watch([*sources, Source(self._reference(run))])
            self.session.say("Overlaid: press 1 for the charts")

    def _wanted(self, run: Summary) -> bool:
        return self.matches(
            f"{run.name} {run.id} {run.job or ''} {run.state} {run.host} {run.worst_kind or ''}"
        )

    def _list(self) -> None:
        started = time.monotonic()
        try:
            self._found = list_runs(self.session.remote_host)
        except RunError as error:
            self._found = error
        self._list_at = started + max(_LIST_SECONDS, (time.monotonic() - started) / _LIST_SHARE)
        self.session.on_news()

    def _reference(self, run: Summary) -> str:
        return f"{self.session.remote_host}:{run.id}" if self.session.remote_host else run.id

    def _open_source(self, run: Summary) -> Source | None:
        loaded = [shown.source for shown in self.session.runs if shown.run.id == run.id]
        loading = [source for source in self.session.sources if source.reference == self._reference(run)]
        return next(iter(loaded + loading), None)

    def _row(self, run: Summary) -> list[Line]:
        source, total = self._open_source(run), run.total_steps
        worst: Line = []
        if run.worst_kind and run.worst_severity:
            worst.append(kind_span(run.worst_kind, run.worst_severity))
        if run.worst_message:
            worst.append(("  " * bool(worst) + run.worst_message, Ink.MUTED))
        age = time.time() - run.started
        return [
            [("━", series_ink(self.session.sources.index(source)))]
            if source in self.session.sources and source
            else [(" ", Ink.TEXT)],
            [(run.name, Ink.STRONG)],
            [(run.id, Ink.MUTED)],
            [(run.job, Ink.TEXT)] if run.job else [],
            [state_span(run.state)],
            [(f"{run.step:,}", Ink.TEXT), (f"/{total:,}" if total else "", Ink.MUTED)],
            bar(run.step / total, 10, Ink.ACCENT) if total else [],
            [] if run.eta_seconds is None else [(formatting.duration(round(run.eta_seconds)), Ink.TEXT)],
            [] if run.loss is None else [(formatting.number(run.loss), Ink.TEXT)],
            [(f"{formatting.duration(max(round(age), 1))} ago", Ink.MUTED)] if run.started else [],
            [(run.host, Ink.MUTED)],
            [(formatting.size(run.size_bytes), Ink.MUTED)],
            worst,
        ]
