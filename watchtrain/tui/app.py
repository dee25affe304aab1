"""Connects the dashboard to a terminal: keys and mouse in, frames out."""

import asyncio
import contextlib
import os
import signal
import time
from typing import ClassVar, get_args

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.driver import Driver

from watchtrain.common.formatting import printable
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import list_runs
from watchtrain.tui.canvas import Canvas
from watchtrain.tui.dashboard import Dashboard
from watchtrain.tui.driver import prompt_driver
from watchtrain.tui.glyphs import Glyphs, restricted
from watchtrain.tui.pages.page import Mouse
from watchtrain.tui.palettes import Palette
from watchtrain.tui.session import Session
from watchtrain.tui.source import RUNS_LOCK, Source

# News is drawn at once, but no sooner than this after the last frame, and for at most this share of the time.
_FRAME_SECONDS = 0.09
_DRAWING_SHARE = 0.05
_LONGEST_WAIT_SECONDS = 1.0  # readings, ages and messages change without news
_CATCH_UP_SECONDS = 0.5
# What news may send over a remote login before pictures wait their turn. Figures and keys never wait.
_REMOTE_BYTES_PER_SECOND = 1200
_LONGEST_BACKLOG_SECONDS = 10.0


class DashboardApp(App[None]):
    TITLE = "watchtrain"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process")]

    def __init__(self, sources: list[Source], *, light: bool = False, glyphs: Glyphs = "braille") -> None:
        super().__init__(ansi_color=True)
        self._light, self._glyphs = light, glyphs
        self.failure: Exception | None = None  # what ended it, for the command to tell
        self._canvas = Canvas()
        self._events: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._rested_at = self._link_free_at = 0.0
        self._remote_login = "SSH_CONNECTION" in os.environ
        self._dragged_from: int | None = None
        self._session = Session(sources, self._on_news)
        self._dashboard = Dashboard(self._session)

    def get_driver_class(self) -> type[Driver]:
        return prompt_driver(
            super().get_driver_class(), lambda driver: setattr(self._canvas, "driver", driver)
        )

    def compose(self) -> ComposeResult:
        yield self._canvas

    def _fatal_error(self) -> None:
        """Textual's own prints a traceback with every local variable."""
        self.failure = self._exception
        self.panic()

    def on_mount(self) -> None:
        self._events = asyncio.get_running_loop()
        self.app_resume_signal.subscribe(self._canvas, lambda _: self._canvas.refresh())
        if not self.is_headless:
            self._events.add_signal_handler(signal.SIGTERM, self.exit)  # leaves the terminal in order
        self._draw()

    def on_unmount(self) -> None:
        self._events = None
        if self._timer:
            self._timer.cancel()
        self._session.watch([])

    def on_resize(self, event: events.Resize) -> None:
        self._canvas.refresh()  # a terminal that shrank and grew back has lost cells, at the same size
        self._draw_by(0)

    def on_key(self, event: events.Key) -> None:
        with RUNS_LOCK:
            action = self._dashboard.key(event.key, event.character)
        self._act(action)
        # At once, as the next key may depend on what this one brings into view.
        self._draw()
        self._link_free_at = 0.0

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragged_from = event.screen_x

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button and self._dragged_from is not None:
            distance, self._dragged_from = event.screen_x - self._dragged_from, event.screen_x
            self._point(Mouse("drag", event.screen_x, event.screen_y, distance))
        else:
            self._point(Mouse("move", event.screen_x, event.screen_y))

    def on_click(self, event: events.Click) -> None:
        self._point(Mouse("double" if event.chain == 2 else "click", event.screen_x, event.screen_y))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._point(Mouse("zoom" if event.ctrl else "wheel", event.screen_x, event.screen_y, 1))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._point(Mouse("zoom" if event.ctrl else "wheel", event.screen_x, event.screen_y, -1))

    def _point(self, event: Mouse) -> None:
        with RUNS_LOCK:
            action = self._dashboard.mouse(event)
        self._act(action)
        self._draw_by(0)

    def _act(self, action: str | None) -> None:
        if action == "quit":
            self.exit()
        elif action == "theme":
            self._light = not self._light
        elif action == "glyphs":
            kinds = get_args(Glyphs)
            self._glyphs = kinds[(kinds.index(self._glyphs) + 1) % len(kinds)]
            self._session.say(f"Drawing with {self._glyphs}")
        elif action == "repaint":
            self._canvas.refresh()
        elif action == "log_in":
            self._log_in()

    def _log_in(self) -> None:
        """ssh may ask for a password only on this thread, and needs the terminal for it."""
        if not self._session.remote_hosts:
            self._session.say("No run here is on another host")
            return
        with self.suspend():
            usual = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C at the prompt ends only ssh
            for host in self._session.remote_hosts:
                print(f"watchtrain: logging in to {printable(host)}", flush=True)
                try:
                    list_runs(host)
                except RunError as error:
                    self._session.say(str(error))
            signal.signal(signal.SIGINT, usual)

    @property
    def _palette(self) -> Palette:
        if self.no_color or self.console.color_system is None:
            return "none"
        if self.console.color_system == "standard":
            return "16"
        return "light" if self._light else "dark"

    def _on_news(self) -> None:
        """From any thread."""
        if loop := self._events:
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(lambda: self._draw_by(self._rested_at))

    def _draw_by(self, moment: float) -> None:
        """On the event loop's clock."""
        if self._events and (self._timer is None or moment < self._timer.when()):
            if self._timer:
                self._timer.cancel()
            self._timer = self._events.call_at(moment, self.call_next, self._draw)

    def _draw(self) -> None:
        if self._events is None:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, started, used = None, self._events.time(), time.thread_time()
        busy = self._remote_login and started < self._link_free_at
        self._session.viewport.link = "busy" if busy else "free" if self._remote_login else None
        with RUNS_LOCK:
            grid = self._dashboard.draw(*self.size)
        sent = self._canvas.show(restricted(grid.cells, self._glyphs), self._palette)
        backlog = max(self._link_free_at - started, 0) + sent / _REMOTE_BYTES_PER_SECOND
        self._link_free_at = started + min(backlog, _LONGEST_BACKLOG_SECONDS)
        rest = (time.thread_time() - used) / _DRAWING_SHARE
        self._rested_at = started + min(max(_FRAME_SECONDS, rest), _LONGEST_WAIT_SECONDS)
        self._draw_by(
            started
            + (_CATCH_UP_SECONDS if self._dashboard.page.behind and not busy else _LONGEST_WAIT_SECONDS)
        )
