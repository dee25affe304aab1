import asyncio
import contextvars

import pytest
from textual import events

from tests.support.processes import until
from tests.tui import scenes
from watchtrain.tui.app import DashboardApp
from watchtrain.tui.reader import RunReader

KEY_NAMES = {"/": "slash", "?": "question_mark", "+": "plus", "-": "minus", ",": "comma", ".": "full_stop"}


class Viewer:
    """The app on real run folders, without a terminal. It runs only while a method is waiting for it."""

    def __init__(self, references, size):
        readers = [RunReader(reference) for reference in references]
        until(lambda: all(reader.loaded or reader.waiting for reader in readers), every=0.002)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        started = self._loop.create_future()

        async def run():
            self.app = DashboardApp(readers)
            async with self.app.run_test(size=size) as pilot:
                started.set_result((pilot, contextvars.copy_context()))
                await self._closing.wait()

        self._task = self._loop.create_task(run())
        self._loop.run_until_complete(asyncio.wait([started, self._task], return_when="FIRST_COMPLETED"))
        if self._task.done():
            self._task.result()
        self._pilot, self._context = started.result()
        self.state = self.app.state
        self.look()

    def close(self):
        self._closing.set()
        self._loop.run_until_complete(self._task)
        self._loop.close()

    def look(self):
        async def settle():
            await self.app.redraw()
            screens = []
            while len(screens) < 3 or len(set(screens[-3:])) > 1:
                if self.app.failure:
                    raise self.app.failure
                await self._pilot.pause(0)
                painted = asyncio.Event()
                self.app.screen.call_after_refresh(painted.set)
                await asyncio.wait_for(painted.wait(), 60)
                # Textual's public way to read the screen makes an SVG.
                screens.append("\n".join(strip.text for strip in self.app.screen._compositor.render_strips()))
            return screens[-1]

        return self._run(settle())

    def press(self, keys):
        for key in keys.split():
            self.send_key(key)
            screen = self.look()
        return screen

    def send_key(self, key):
        self._post(events.Key, KEY_NAMES.get(key, key), key if len(key) == 1 else None)

    def mouse(self, kind, x, y, amount=0):
        """`amount` is the columns dragged, or 1 to turn the wheel down and -1 to turn it up."""
        if kind == "move":
            self._run(self._pilot.hover(offset=(x, y)))
        elif kind in ("click", "double"):
            self._run(self._pilot.click(offset=(x, y), times=2 if kind == "double" else 1))
        elif kind == "drag":
            self._post(events.MouseDown, None, x, y, 0, 0, 1, False, False, False)
            self._post(events.MouseMove, None, x + amount, y, amount, 0, 1, False, False, False)
        else:
            wheel = events.MouseScrollDown if amount > 0 else events.MouseScrollUp
            self._post(wheel, None, x, y, 0, 0, 0, False, False, kind == "zoom")
        return self.look()

    def resize(self, width, height):
        self._run(self._pilot.resize_terminal(width, height))
        return self.look()

    def find(self, text):
        """The column and row where the text starts."""
        return next((line.index(text), y) for y, line in enumerate(self.look().splitlines()) if text in line)

    def wait_for(self, text):
        return until(lambda: screen if text in (screen := self.look()) else None, every=0.01)

    def wait_for_exit(self):
        until(lambda: self._run(asyncio.sleep(0.01)) or self.app.return_code is not None, every=0)
        return self.app.return_code

    def window(self):
        return self.state.viewport.window(self.state.viewport.axis)

    def _post(self, event_class, *arguments):
        async def post():
            self.app.post_message(event_class(*arguments))

        self._run(post())

    def _run(self, coroutine):
        return self._loop.run_until_complete(self._context.run(self._loop.create_task, coroutine))


@pytest.fixture
def view(runs_folder, monkeypatch):
    """Takes made-up runs, or references to runs."""
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("SSH_CONNECTION", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    viewers = []

    def view(*runs, size=(160, 48)):
        references = [
            run if isinstance(run, str | None) else str(scenes.saved(run, runs_folder)) for run in runs
        ]
        viewers.append(Viewer(references, size))
        return viewers[-1]

    yield view
    for viewer in viewers:
        viewer.close()
