"""The keys, the mouse and the signs."""

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.tui.keys import GROUPS, MOUSE
from watchtrain.tui.pages.page import Page
from watchtrain.tui.prose import Line
from watchtrain.tui.scrolling import Pager
from watchtrain.tui.session import Session

_SIGNS = (
    ("○ ▲ ✕", "A finding: info, warning, critical"),
    ("·", "The end of an epoch"),
    ("◆ ↻", "A checkpoint; a resume"),
    ("×", "NaN or infinity"),
    ("↑ ↓", "A value beyond the scale"),
    ("pale band", "The lowest and highest value in a column"),
)
_COLUMNS_FOR_TWO = 130


class HelpPage(Page):
    title = "Help"
    needs_run = False

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._pager = Pager()

    @property
    def hints(self) -> list[tuple[str, str]]:
        return [("back", ""), ("down", "scroll")]

    def draw(self, grid: Grid, area: Rect) -> None:
        sections = {name: tuple((key.label, key.help) for key in keys) for name, keys in GROUPS.items()}
        blocks = [_block(*section) for section in (sections | {"Mouse": MOUSE, "Signs": _SIGNS}).items()]
        inside = grid.box(area, [("help", Ink.STRONG)]).inset(1)
        self.page_rows = inside.height
        first, second = ([line for block in half for line in block] for half in (blocks[:2], blocks[2:]))
        if area.width >= _COLUMNS_FOR_TWO and len(first) <= inside.height:
            for column, lines in zip(inside.columns(2), (first, second), strict=True):
                grid.write_lines(column, lines)
        else:
            self._pager.draw(grid, inside, first + second[:-1])

    def move(self, rows: int) -> None:
        self._pager.move(rows)


def _block(name: str, entries: tuple[tuple[str, str], ...]) -> list[Line]:
    rows: list[Line] = [[(f"  {label:<14}", Ink.ACCENT), (text, Ink.TEXT)] for label, text in entries]
    return [[(name, Ink.STRONG)], *rows, []]
