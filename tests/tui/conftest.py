import pytest

from tests.support.processes import until
from tests.tui import scenes
from watchtrain.tui.dashboard import Dashboard
from watchtrain.tui.pages.page import Mouse
from watchtrain.tui.session import Session
from watchtrain.tui.source import RUNS_LOCK, Source


class Viewer:
    """The dashboard on real run folders, without a terminal."""

    def __init__(self, references, size):
        sources = [Source(reference) for reference in references]
        until(lambda: all(source.loaded or source.waiting for source in sources), every=0.002)
        self.session = Session(sources, lambda: None)
        self.dashboard = Dashboard(self.session)
        self.size = size
        self.look()

    def look(self):
        with RUNS_LOCK:
            self.grid = self.dashboard.draw(*self.size)
        return "\n".join(self.grid.lines())

    def press(self, keys):
        for key in keys.split():
            with RUNS_LOCK:
                self.dashboard.key(key, key if len(key) == 1 else None)
            screen = self.look()
        return screen

    def mouse(self, kind, x, y, amount=0):
        with RUNS_LOCK:
            self.dashboard.mouse(Mouse(kind, x, y, amount))
        return self.look()

    def find(self, text):
        """The column and row where the text starts."""
        return next((line.index(text), y) for y, line in enumerate(self.look().splitlines()) if text in line)

    def wait_for(self, text):
        return until(lambda: screen if text in (screen := self.look()) else None, every=0.01)

    def window(self):
        return self.session.viewport.window(self.session.viewport.axis)


@pytest.fixture
def view(runs_folder):
    """Takes made-up runs, or references to runs."""
    viewers = []

    def view(*runs, size=(160, 48)):
        references = [
            run if isinstance(run, str | None) else str(scenes.saved(run, runs_folder)) for run in runs
        ]
        viewers.append(Viewer(references, size))
        return viewers[-1]

    yield view
    for viewer in viewers:
        viewer.session.watch([])
