"""What every page has."""

from typing import Literal, NamedTuple

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.tui.prose import wrapped
from watchtrain.tui.session import Session

FAR = 10**9
WHEEL_ROWS = 3


class Mouse(NamedTuple):
    kind: Literal["move", "click", "double", "drag", "wheel", "zoom"]
    x: int
    y: int
    amount: int = 0  # columns dragged; for the wheel, 1 is down


class Page:
    """A key's action `name` calls `do_name`, on the page if it has one and else on the dashboard."""

    title = ""
    needs_run = True
    filter: str | None = None  # None on pages that have nothing to filter

    def __init__(self, session: Session) -> None:
        self.session = session
        self.page_rows = 1

    @property
    def hints(self) -> list[tuple[str, str]]:
        """Actions for the footer, the most useful first, with their wording unless the key's own will do."""
        return []

    @property
    def behind(self) -> bool:
        """Whether it wants to be drawn again soon, news or none."""
        return False

    def draw(self, grid: Grid, area: Rect) -> None:
        raise NotImplementedError

    def move(self, rows: int) -> None:
        """Down the page's list or text."""

    def back(self) -> bool:
        """Undo one thing, if there is any."""
        had_filter = bool(self.filter)
        self.filter = self.filter and ""
        return had_filter

    def mouse(self, event: Mouse) -> None:
        if event.kind == "wheel":
            self.move(event.amount * WHEEL_ROWS)

    def matches(self, text: str) -> bool:
        """Every word of the filter, in any case."""
        return all(word in text.lower() for word in (self.filter or "").lower().split())

    def do_up(self) -> None:
        self.move(-1)

    def do_down(self) -> None:
        self.move(1)

    def do_page_up(self) -> None:
        self.move(-self.page_rows)

    def do_page_down(self) -> None:
        self.move(self.page_rows)

    def do_first(self) -> None:
        self.move(-FAR)

    def do_last(self) -> None:
        self.move(FAR)


def draw_notice(grid: Grid, area: Rect, heading: str, *details: str) -> None:
    """In place of a page's content."""
    width = min(area.width - 4, 90)
    lines = [line for detail in details if detail for line in wrapped([(detail, Ink.MUTED)], width)]
    grid.write_centred(area, [*wrapped([(heading, Ink.STRONG)], width), *[[]] * bool(lines), *lines])
