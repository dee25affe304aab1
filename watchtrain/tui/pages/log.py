"""The job's output, where it goes to a file."""

import re
import time
from typing import ClassVar

from rich.highlighter import Highlighter
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Log

from watchtrain.runs.feed import Feed, RunError
from watchtrain.tui.keys import ERRORS, Hint
from watchtrain.tui.pages.base import NoticeText, Page
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import wrapped_text
from watchtrain.tui.theme import Color, rich_style
from watchtrain.tui.widgets import Details, set_title

_READ_SECONDS = 0.9  # just under the time between two frames without news
# Colours and cursor moves, as progress bars write them. Any other escape sequence is spelt out.
_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _OwnLines(Highlighter):
    def __init__(self, state: DashboardState) -> None:
        self._state = state

    def highlight(self, text: Text) -> None:
        if text.plain.startswith("watchtrain"):
            text.stylize(rich_style(self._state.palette, Color.WARNING))


class LogPage(Page):
    TITLE = "Log"
    FILTERS = True
    BINDINGS: ClassVar[list[BindingType]] = [ERRORS]

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._view = Log(highlight=True, auto_scroll=False, classes="box content")
        self._view.can_focus = False
        self._view.highlighter = _OwnLines(state)
        self._view_size = self._view.outer_size
        self._following = True
        self._errors = False
        self._read: tuple[str, str | RunError] = ("", "")  # a path, and the end of that file
        self._read_at = 0.0  # 0 while a read is under way
        self._requested: object = None
        self._text = ""
        self._written: object = None

    def compose_content(self) -> ComposeResult:
        yield self._view

    def hints(self) -> list[Hint]:
        files = self._files()
        hints = [("move(1)", "scroll"), ("filter", ""), ("move_to_end(1)", "start, follow")]
        if len(files) > 1:
            hints.insert(2, ("errors", "output" if self._errors else "errors"))
        return hints if files else []

    def draw(self) -> NoticeText | None:
        files = self._files()
        if not files and self.state.first.is_log:
            return "No output", "Another tool's log does not say where the job's output is."
        if not files:
            advice = "Under a scheduler it does; elsewhere, redirect it: python train.py > train.log 2>&1"
            return "The job's output does not go to a file", advice
        path = files[-1] if self._errors else files[0]
        self._request(path)
        read_path, text = self._read
        if read_path != path:
            self._following = True
            return ("Reading…",)
        if isinstance(text, RunError):
            return "The output cannot be read", str(text)
        set_title(self._view, [(path, Color.STRONG)], self.state)
        self._write(text)
        if self._view.line_count:
            return None
        return (f"No line matches “{self.filter}”",) if text else ("The file is empty", path)

    def on_resize(self) -> None:
        self.state.on_change()

    def action_move(self, rows: int) -> None:
        self._view.scroll_relative(y=rows, animate=False, immediate=True)

    def action_errors(self) -> None:
        self._errors = not self._errors

    def _write(self, text: str) -> None:
        view = self._view
        # A change of size also moves the end out of view, but only the user's scrolling stops the following.
        if view.outer_size == self._view_size and not self.has_class("-empty"):
            self._following = view.is_vertical_scroll_end
        self._view_size = view.outer_size
        # Only the end of the file is read, so the lines would slide away under someone who scrolled up.
        if self._following:
            self._text = text
        wanted = (self._text, self.filter, self.width, self.state.palette)
        if wanted != self._written:
            self._written = wanted
            self._following = True
            view.clear()
            view.write_lines(self._lines(self._text))
        if self._following:
            view.scroll_end(animate=False, immediate=True, force=True, x_axis=False)
        subtitle = None if self._following else "held · End follows"
        if subtitle != view.border_subtitle:
            view.border_subtitle = subtitle

    def _files(self) -> list[str]:
        trainer = self.state.first.lead.trainer
        return list(dict.fromkeys(filter(None, (trainer.output_file, trainer.error_file)))) if trainer else []

    def _request(self, path: str) -> None:
        def read(feed: Feed) -> None:
            try:
                self._read = (path, feed.read_output(path))
            except RunError as error:
                self._read = (path, error)
            self._read_at = time.monotonic()

        reader = self.state.first.reader
        if (reader, path) != self._requested or 0 < self._read_at < time.monotonic() - _READ_SECONDS:
            self._requested = (reader, path)
            self._read_at = 0.0
            reader.send(read)

    def _lines(self, text: str) -> list[str]:
        lines: list[str] = []
        width = self.width - Details.MARGIN
        for raw in _DECORATION.sub("", text).removesuffix("\n").split("\n") if text else ():
            # As on a terminal, a progress bar leaves only its last state.
            line = raw.rstrip("\r").rpartition("\r")[2].expandtabs()
            if self.matches(line):
                # Log drops a line that is empty.
                lines += wrapped_text(line or " ", width)
        return lines
