"""The job's output, where it goes to a file."""

import re
import time

from watchtrain.charts.grid import SECOND_HALF, Grid, Rect, laid_out
from watchtrain.charts.inks import Ink
from watchtrain.runs.feed import Feed, RunError
from watchtrain.tui.pages.page import Page, draw_notice
from watchtrain.tui.prose import Line, wrapped
from watchtrain.tui.scrolling import Pager
from watchtrain.tui.session import Session

_READ_SECONDS = 0.9
# Colours and cursor moves, as progress bars write them. Any other escape sequence is spelt out.
_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class LogPage(Page):
    title = "Log"
    filter = ""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._pager = Pager()
        self._errors = False
        self._read: tuple[str, str | RunError] = "", ""  # a path, and the end of that file
        self._read_at = 0.0  # 0 while a read is under way
        self._asked: object = None
        self._held = ""
        self._lines: list[Line] = []
        self._made_for: object = None

    @property
    def hints(self) -> list[tuple[str, str]]:
        other = [("errors", "output" if self._errors else "errors")] * (len(self._files()) > 1)
        return [("down", "scroll"), ("filter", ""), *other, ("last", "start, follow")] * bool(self._files())

    def draw(self, grid: Grid, area: Rect) -> None:
        files = self._files()
        if not files:
            advice = "Under a scheduler it does; elsewhere, redirect it: python train.py > train.log 2>&1"
            if self.session.first.is_log:
                draw_notice(
                    grid, area, "No output", "Another tool's log does not say where the job's output is."
                )
            else:
                draw_notice(grid, area, "The job's output does not go to a file", advice)
            return
        path = files[-1] if self._errors else files[0]
        self._ask_for(path)
        text = self._read[1] if self._read[0] == path else ""
        inside = grid.box(area, [(path, Ink.STRONG)]).inset(1)
        if isinstance(text, RunError):
            draw_notice(grid, inside, "The output cannot be read", str(text))
            return
        # Only the end of the file is read, so the lines would slide away under someone who scrolled up.
        self._held = text if self._pager.at_end else self._held
        if (self._held, self.filter, inside.width) != self._made_for:
            self._made_for = self._held, self.filter, inside.width
            self._lines = self._laid_out(self._held, inside.width)
        self.page_rows = max(inside.height - 1, 1)
        self._pager.draw(grid, inside, self._lines, follow=True)
        if not self._lines:
            nothing = f"No line matches “{self.filter}”" if text and self.filter else "The file is empty"
            draw_notice(grid, inside, nothing if self._read[0] == path else "Reading…")
        elif not self._pager.at_end:
            grid.write_right(area.inset(2).row(area.height - 1), [(" held · End follows ", Ink.ACCENT)])

    def move(self, rows: int) -> None:
        self._pager.move(rows)

    def do_errors(self) -> None:
        self._errors, self._pager = not self._errors, Pager()

    def _files(self) -> list[str]:
        trainer = self.session.first.lead.trainer
        return list(dict.fromkeys(filter(None, (trainer.output_file, trainer.error_file)))) if trainer else []

    def _ask_for(self, path: str) -> None:
        def read(feed: Feed) -> None:
            try:
                self._read = path, feed.read_output(path)
            except RunError as error:
                self._read = path, error
            self._read_at = time.monotonic()

        source = self.session.first.source
        if (source, path) != self._asked or 0 < self._read_at < time.monotonic() - _READ_SECONDS:
            self._asked, self._read_at = (source, path), 0.0
            source.send(read)

    def _laid_out(self, text: str, width: int) -> list[Line]:
        lines: list[Line] = []
        for raw in _DECORATION.sub("", text).removesuffix("\n").split("\n") if text else ():
            # As on a terminal, a progress bar leaves only its last state.
            line = raw.rstrip("\r").rpartition("\r")[2].expandtabs()
            if self.filter and not self.matches(line):
                continue
            ink = Ink.WARNING if line.startswith("watchtrain") else Ink.TEXT
            cells = laid_out(line)
            if SECOND_HALF in cells or ink == Ink.WARNING:
                lines += wrapped([(line, ink)], width)
            else:
                lines += [
                    [(cells[start : start + width], ink)] for start in range(0, len(cells) or 1, width or 1)
                ]
        return lines
