"""A page with a table, and perhaps details of the chosen row below it."""

from watchtrain.tui.pages.page import WHEEL_ROWS, Mouse, Page
from watchtrain.tui.scrolling import Column, Listing, Pager
from watchtrain.tui.session import Session


class ListPage(Page):
    columns: tuple[Column, ...] = ()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.listing = Listing(*self.columns)
        self.details = Pager()

    def move(self, rows: int) -> None:
        self.listing.move(rows)
        self.details.top = 0

    def mouse(self, event: Mouse) -> None:
        if event.kind == "wheel" and self.details.area.contains(event.x, event.y):
            self.details.move(event.amount * WHEEL_ROWS)
        elif event.kind == "wheel":
            self.move(event.amount)
        elif event.kind in ("click", "double") and self.listing.choose_at(event.x, event.y):
            self.details.top = 0
            if event.kind == "double":
                self.do_open()

    def do_page_up(self) -> None:
        self._turn(-1)

    def do_page_down(self) -> None:
        self._turn(1)

    def do_open(self) -> None:
        raise NotImplementedError

    def _turn(self, direction: int) -> None:
        """The details if they are too long for their area, else the table."""
        if self.details.top or not self.details.at_end:
            self.details.move(direction * max(self.details.area.height - 1, 1))
        else:
            self.move(direction * self.listing.area.height)
