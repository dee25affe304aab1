"""What the pages share: the runs that are open, and how the user is looking at them."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable

from watchtrain.runs.feed import Feed, RunError
from watchtrain.tui.chart import Lens
from watchtrain.tui.metric_panels import Family, families, unpaired
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.source import Source
from watchtrain.tui.viewport import Viewport

_MESSAGE_SECONDS = 4.0


class Session:
    def __init__(self, sources: list[Source], on_news: Callable[[], object]) -> None:
        self.on_news = on_news  # may be called from any thread
        self.sources: list[Source] = []
        self.runs: list[ShownRun] = []
        self.families: list[Family] = []  # the metrics of all runs
        self.viewport = Viewport()
        self.page = "Overview"
        self.lenses: dict[str, Lens] = {}  # by panel
        self.smoothing = 0.0
        self.host_name: str | None = None  # whose hardware is shown
        self._message = ("", 0.0)
        self.watch(sources)

    @property
    def first(self) -> ShownRun:
        """The run that the pages without overlaid charts are about."""
        return self.runs[0]

    @property
    def remote_host(self) -> str | None:
        """The machine that the first run was asked for on, if it is another."""
        return self._host_in(self.sources[0].reference or "")

    @property
    def remote_hosts(self) -> list[str]:
        return sorted({host for source in self.sources if (host := self._host_in(source.reference or ""))})

    def _host_in(self, reference: str) -> str | None:
        host, colon, _ = reference.partition(":")
        local = (
            os.sep in host
            or any(shown.run.name == reference for shown in self.runs)
            or os.path.exists(reference)
        )
        return host if colon and not local else None

    @property
    def message(self) -> str:
        text, until = self._message
        return text if time.monotonic() < until else ""

    def say(self, text: str) -> None:
        self._message = text, time.monotonic() + _MESSAGE_SECONDS

    def watch(self, sources: list[Source]) -> None:
        for source in self.sources:
            if source not in sources:
                source.close()
        if sources[:1] != self.sources[:1]:
            self.viewport, self.host_name = Viewport(), None
        self.sources = sources
        for source in sources:
            source.on_news = self.on_news

    def update(self) -> None:
        if len(self.sources) == 1 and self.sources[0].successor and not self.sources[0].seen_running:
            # The user came for a run that had yet to start, and found an old one.
            self.watch([Source(None)])
        earlier = {shown.source: shown for shown in self.runs}
        self.runs = []
        for source in self.sources:
            if run := source.run:
                shown = earlier.get(source)
                self.runs.append(shown if shown and shown.is_current else ShownRun(source, run, shown))
        names = Counter(shown.run.name for shown in self.runs)
        for shown in self.runs:
            shown.label = (
                shown.run.name if names[shown.run.name] == 1 else shown.source.reference or shown.run.id
            )
        if [shown.metrics for shown in self.runs] != [shown.metrics for shown in earlier.values()]:
            self.families = families({name: None for shown in self.runs for name in shown.metrics.names})
            self.families = unpaired(self.families) if len(self.runs) > 1 else self.families
        self.viewport.show(self.runs)

    def period(self, shown: ShownRun) -> tuple[float, float]:
        """The times between which the charts show this run."""
        if not self.viewport.zoomed:
            return -math.inf, math.inf
        axis, start, end = self.viewport.window(self.viewport.axis)
        return shown.timeline.time_at(axis, start), shown.timeline.time_at(axis, end)

    def request_stacks(self) -> None:
        def request(feed: Feed) -> None:
            try:
                feed.request_stacks()
            except RunError as error:
                self.say(str(error))

        if self.first.state == "running":
            self.say("Asked every rank for its stacks")
            self.first.source.send(request)
        else:
            self.say("The run has ended: these are its last stacks")
