"""The two pages without a tab: the help, and what is shown until there is a run."""

from textual.app import ComposeResult

from watchtrain.common import formatting
from watchtrain.tui.canvas import width_of
from watchtrain.tui.keys import HELP_GROUPS, Hint
from watchtrain.tui.pages.base import NoticeText, Page
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import Line
from watchtrain.tui.theme import Color
from watchtrain.tui.widgets import Details

_MOUSE = [
    ("Point", "Move the crosshair"),
    ("Click", "Choose a chart, row, tab or hint"),
    ("Double-click", "Maximise or open"),
    ("Wheel", "Zoom; on a page that scrolls, scroll (Ctrl: zoom)"),
    ("Drag", "Pan"),
]
_ICONS = [
    ("○ ▲ ✕", "A finding: info, warning, critical"),
    ("·", "The end of an epoch"),
    ("◆ ↻", "A checkpoint; a resume"),
    ("×", "NaN or infinity"),
    ("↑ ↓", "A value beyond the scale"),
    ("pale band", "The lowest and highest value in a column"),
]
_COLUMN_WIDTH = 68  # of the longest line


class HelpPage(Page):
    TITLE = "Help"
    NEEDS_RUN = False

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._details = Details(state)

    def compose_content(self) -> ComposeResult:
        yield self._details

    def hints(self) -> list[Hint]:
        return [("back", ""), ("move(1)", "scroll")]

    def draw(self) -> None:
        sections = {
            name: [(key.key_display, key.tooltip) for key in keys if key.key_display]
            for name, keys in HELP_GROUPS.items()
        }
        sections["Everywhere"].insert(0, ("1 2 3 …", "Go to a page"))
        blocks = [_block(*section) for section in (sections | {"Mouse": _MOUSE, "Icons": _ICONS}).items()]
        left = [line for block in blocks[:2] for line in block]
        right = [line for block in blocks[2:] for line in block]
        if self.width >= 2 * _COLUMN_WIDTH + Details.MARGIN:
            for line, beside in zip(left, right, strict=False):
                line += [(" " * (_COLUMN_WIDTH - width_of(line)), Color.TEXT), *beside]
            right = []
        self._details.show([("help", Color.STRONG)], (left + right)[:-1])

    def action_move(self, rows: int) -> None:
        self._details.scroll_relative(y=rows, animate=False, immediate=True)


class WaitingPage(Page):
    TITLE = "Waiting"
    NEEDS_RUN = False

    def draw(self) -> NoticeText:
        reader = self.state.readers[0]
        if reader.error:
            return "The run cannot be read", reader.error
        if reader.waiting:
            how = "It opens here once a script calls watchtrain.start() or runs under watchtrain run."
            return "Waiting for a run", f"({reader.waiting})", how
        if reader.loaded:
            return "Waiting for the first records", reader.problem or ""
        return "Reading the run…", formatting.counted(reader.steps_read, "step") if reader.steps_read else ""


def _block(name: str, entries: list[tuple[str, str]]) -> list[Line]:
    rows: list[Line] = [[(f"  {label:<14}", Color.ACCENT), (text, Color.TEXT)] for label, text in entries]
    return [[(name, Color.STRONG)], *rows, []]
