"""The widgets that the pages are made of. Each repaints only when what it shows has changed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rich.segment import Segment
from textual import events
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Region, Size
from textual.reactive import var
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from watchtrain.tui.canvas import Canvas, Rect, styled_runs, width_of
from watchtrain.tui.keys import Hint
from watchtrain.tui.reader import RUNS_LOCK
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import Line, rich_text
from watchtrain.tui.theme import GLYPH_FILTERS, Background, Color, rich_style

_SLICE_COLUMNS = 8  # as in the stylesheet; see `DashboardApp._mount_slices`
# Measured averages of what Textual sends: for moving to a changed stretch and colouring it, and for a cell.
_BYTES_PER_STRETCH = 70
_BYTES_PER_CELL = 9


class LaidOutOnce(Widget):
    """Textual lays the whole screen out a second time whenever the first pass has resized a widget.

    No layout here depends on the sizes that the last one gave, so the second pass would change nothing.
    """

    virtual_size = var(Size(), init=False)


class CanvasView(LaidOutOnce):
    """Shows what `draw` puts on a canvas, and asks Textual to repaint only the cells that changed."""

    def __init__(self, state: DashboardState) -> None:
        super().__init__()
        self.state = state
        self._canvas = Canvas(0, 0)
        self._strips: dict[int, Strip] = {}
        self._look = (state.palette, state.glyphs)

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def draw_when_painted(self) -> None:
        self._canvas = Canvas(0, 0)
        self.refresh()

    def redraw(self) -> None:
        old = self._canvas
        look = (self.state.palette, self.state.glyphs)
        if not self.size.area or self.size != self._drawn_size or look != self._look:
            self._look = look
            self.draw_when_painted()  # by which time its size is known
            return
        self._canvas = Canvas(*self.size)
        self.draw(self._canvas)
        changed = old.cells != self._canvas.cells
        rows = np.flatnonzero(changed.any(axis=1)).tolist()
        for y in rows:
            self._strips.pop(y, None)
        if self.state.over_ssh:
            regions = [region for y in rows for region in _changed_stretches(y, changed[y])]
        else:
            # Whole rows are the quickest to paint, since Textual need not cut them.
            regions = [Region(0, y, old.area.width, 1) for y in rows]
        if regions:
            self.state.bytes_sent += sum(_BYTES_PER_STRETCH + _BYTES_PER_CELL * r.width for r in regions)
            self.refresh(*regions)

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.size != self._drawn_size:
            self._canvas = Canvas(*self.size)
            self._strips.clear()
            with RUNS_LOCK:
                self.draw(self._canvas)
        if any(y not in self._strips for y in crop.line_range):
            self._make_strips()
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y in self._strips else Strip.blank(self._canvas.area.width)

    def _make_strips(self) -> None:
        width, height = self._drawn_size
        rows = [y for y in range(height) if y not in self._strips]
        palette = self.state.palette
        glyphs = GLYPH_FILTERS[self.state.glyphs]
        for y, runs in zip(rows, styled_runs(self._canvas.cells[rows]), strict=True):
            segments = [Segment(text, rich_style(palette, color, behind)) for text, color, behind in runs]
            self._strips[y] = Strip(glyphs.apply(segments) if glyphs.enabled else segments, width)

    @property
    def _drawn_size(self) -> Size:
        return Size(self._canvas.area.width, self._canvas.area.height)


def _changed_stretches(y: int, changed: NDArray[np.bool_]) -> list[Region]:
    columns = np.flatnonzero(changed).tolist()
    stretches = [[columns[0], columns[0]]]
    for column in columns:
        if column - stretches[-1][1] > _SLICE_COLUMNS:
            stretches.append([column, column])
        stretches[-1][1] = column
    # One cell more, in case the last is the first half of a wide character.
    return [Region(first, y, last - first + 2, 1) for first, last in stretches]


class LiveLines(CanvasView):
    """Lines whose figures change many times a second. A Static would send them whole each time."""

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._lines: list[Line] = []
        self.styles.height = 0

    def show(self, lines: list[Line]) -> None:
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        elif lines == self._lines and self._look == (self.state.palette, self.state.glyphs):
            return
        self._lines = lines
        self.redraw()

    def draw(self, canvas: Canvas) -> None:
        canvas.write_lines(canvas.area.inset(1), self._lines)


class HintBar(CanvasView):
    """A footer for the active bindings. Textual's own takes 50 ms each time that a key changes the hints."""

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._hints: list[Hint] = []
        self._last: object = None
        self._buttons: list[tuple[Rect, str]] = []  # each with its key

    def show(self, hints: list[Hint]) -> None:
        content = (hints, self.state.message, self.state.palette, self.state.glyphs)
        if content != self._last:
            self._last = content
            self._hints = hints
            self.draw_when_painted()  # by which time a new page has the focus

    def draw(self, canvas: Canvas) -> None:
        """Help and quit stand at the right. The others follow the message for as long as there is room."""
        active = reversed(self.screen.active_bindings.values())
        bindings = {one.binding.action: one.binding for one in active}

        def hint(action: str, wording: str = "") -> Line:
            label = (f" {bindings[action].key_display}", Color.ACCENT)
            return [label, (f" {wording or bindings[action].description} ", Color.MUTED)]

        self._buttons = []
        end = canvas.area.width
        # While the filter is being typed, ? and q are letters like any other.
        for action in ("quit", "help") if "help" in bindings else ():
            start = canvas.write_right(Rect(0, 0, end, 1), hint(action))
            self._buttons.append((Rect(start, 0, end - start, 1), bindings[action].key))
            end = start
        x = canvas.write(0, 0, [(f" {self.state.message} ", Color.STRONG)], end) if self.state.message else 0
        for action, wording in self._hints:
            if action in bindings:
                line = hint(action, wording)
                if x + width_of(line) > end:
                    break
                self._buttons.append((Rect(x, 0, width_of(line), 1), bindings[action].key))
                x = canvas.write(x, 0, line)
        canvas.tint(canvas.area, Background.BAR)

    def on_click(self, event: events.Click) -> None:
        for area, key in self._buttons:
            if area.contains(event.x, event.y):
                self.app.simulate_key(key)


class TextView(Static, LaidOutOnce):
    """Lines that are already wrapped. They are never read as markup."""

    def __init__(self, state: DashboardState, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.state = state
        self._last: object = None
        self._line_count = 0

    def show(self, lines: Sequence[Line]) -> None:
        if (lines, self.state.palette) != self._last:
            self._last = (lines, self.state.palette)
            content = Content.from_rich_text(rich_text(lines, self.state.palette))
            self.update(content, layout=len(lines) != self._line_count)
            self._line_count = len(lines)


class Details(VerticalScroll, LaidOutOnce, can_focus=False):
    """Text that scrolls, in a box."""

    MARGIN = 4  # the columns that the border, the padding and the scroll bar take

    def __init__(self, state: DashboardState) -> None:
        self._text = TextView(state)
        super().__init__(self._text, classes="box content")

    def show(self, title: Line, lines: Sequence[Line]) -> None:
        set_title(self, title, self._text.state)
        self._text.show(lines)


def set_title(box: Widget, title: Line, state: DashboardState) -> None:
    content = Content.from_rich_text(rich_text([title], state.palette))
    if box.border_title != content.markup:
        box.border_title = content
