"""What the pages share: the runs that are open, and how the user is looking at them."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable

from watchtrain.runs.feed import Feed, RunError
from watchtrain.tui.chart import ChartOptions
from watchtrain.tui.panels import MetricFamily, families, unpaired
from watchtrain.tui.reader import RunReader
from watchtrain.tui.run_view import RunView
from watchtrain.tui.theme import Glyphs, Palette
from watchtrain.tui.viewport import Viewport

_MESSAGE_SECONDS = 4.0


class DashboardState:
    def __init__(
        self, readers: list[RunReader], on_news: Callable[[], object], on_change: Callable[[], object]
    ) -> None:
        self.on_news = on_news  # may be called from any thread
        self.on_change = on_change  # asks for a redraw at once, after something that the user did
        self.palette: Palette = "dark"
        self.glyphs: Glyphs = "braille"
        self.over_ssh = False
        self.bytes_sent = 0  # an estimate, for the frame that is being drawn
        self.readers: list[RunReader] = []
        self.runs: list[RunView] = []
        self.families: list[MetricFamily] = []  # the metrics of all runs
        self.viewport = Viewport()
        self.page = "Overview"
        self.chart_options: dict[str, ChartOptions] = {}  # by panel
        self.smoothing = 0.0
        self.host_name: str | None = None  # whose hardware is shown
        self._message = ("", 0.0)
        self.watch(readers)

    @property
    def first(self) -> RunView:
        """The run that the pages without overlaid charts are about."""
        return self.runs[0]

    @property
    def remote_host(self) -> str | None:
        """The machine that the first run was asked for on, if it is another."""
        return self._host_in(self.readers[0].reference or "")

    @property
    def remote_hosts(self) -> list[str]:
        return sorted({host for reader in self.readers if (host := self._host_in(reader.reference or ""))})

    def _host_in(self, reference: str) -> str | None:
        host, colon, _ = reference.partition(":")
        local = (
            os.sep in host
            or any(view.run.name == reference for view in self.runs)
            or os.path.exists(reference)
        )
        return host if colon and not local else None

    @property
    def message(self) -> str:
        text, until = self._message
        return text if time.monotonic() < until else ""

    def say(self, text: str) -> None:
        self._message = text, time.monotonic() + _MESSAGE_SECONDS

    def watch(self, readers: list[RunReader]) -> None:
        for reader in self.readers:
            if reader not in readers:
                reader.close()
        if readers[:1] != self.readers[:1]:
            self.viewport = Viewport()
            self.host_name = None
        self.readers = readers
        for reader in readers:
            reader.on_news = self.on_news

    def update(self) -> None:
        if len(self.readers) == 1 and self.readers[0].successor and not self.readers[0].seen_running:
            # The user came for a run that had yet to start, and found an old one.
            self.watch([RunReader(None)])
        earlier = {view.reader: view for view in self.runs}
        self.runs = []
        for reader in self.readers:
            if run := reader.run:
                view = earlier.get(reader)
                self.runs.append(view if view and view.is_current else RunView(reader, run, view))
        names = Counter(view.run.name for view in self.runs)
        for view in self.runs:
            view.label = view.run.name if names[view.run.name] == 1 else view.reader.reference or view.run.id
        if [view.metrics for view in self.runs] != [view.metrics for view in earlier.values()]:
            self.families = families({name: None for view in self.runs for name in view.metrics.names})
            self.families = unpaired(self.families) if len(self.runs) > 1 else self.families
        self.viewport.show(self.runs)

    def period(self, view: RunView) -> tuple[float, float]:
        """The times between which the charts show this run."""
        if not self.viewport.zoomed:
            return -math.inf, math.inf
        axis, start, end = self.viewport.window(self.viewport.axis)
        return view.axes.time_at(axis, start), view.axes.time_at(axis, end)

    def request_stacks(self) -> None:
        def request(feed: Feed) -> None:
            try:
                feed.request_stacks()
            except RunError as error:
                self.say(str(error))

        if self.first.state == "running":
            self.say("Asked every rank for its stacks")
            self.first.reader.send(request)
        else:
            self.say("The run has ended: these are its last stacks")
