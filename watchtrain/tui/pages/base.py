"""What every page has, and what every page with a table has."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Input

from watchtrain.tui.keys import PAGE_KEYS, Hint, key
from watchtrain.tui.reader import RUNS_LOCK
from watchtrain.tui.state import DashboardState
from watchtrain.tui.table import RowTable, TableColumn
from watchtrain.tui.text import Line, wrapped
from watchtrain.tui.theme import Color
from watchtrain.tui.widgets import Details, LaidOutOnce, TextView

NoticeText = tuple[str, ...]  # a heading and its details, shown in place of a page's content
Item = TypeVar("Item")

_ALL_ROWS = 10**9
_MAX_NOTICE_COLUMNS = 90


class FilterInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter", "keep", "Enter", "keep"),
        key("escape", "discard", "Esc", "clear"),
    ]

    def __init__(self) -> None:
        super().__init__(placeholder="Type to filter", select_on_focus=False)
        self.cursor_blink = False

    def action_keep(self) -> None:
        assert isinstance(self.parent, Page)
        self.screen.set_focus(self.parent)

    def action_discard(self) -> None:
        self.value = ""
        self.action_keep()


class Page(LaidOutOnce, can_focus=True):
    """The page has the focus and the bindings. The app calls `redraw` after each action and on news."""

    BLANK = True  # its children cover it
    TITLE: ClassVar[str]
    NEEDS_RUN: ClassVar[bool] = True
    FILTERS: ClassVar[bool] = False
    POLLS: ClassVar[bool] = True  # it is drawn every second, even if no run has changed
    BINDINGS: ClassVar[list[BindingType]] = [*PAGE_KEYS]

    def __init__(self, state: DashboardState) -> None:
        super().__init__(id=self.TITLE)
        self.state = state
        self._notice = TextView(state, classes="notice")
        self._input = FilterInput() if self.FILTERS else None

    def compose(self) -> ComposeResult:
        yield from self.compose_content()
        yield self._notice
        if self._input:
            yield self._input

    def compose_content(self) -> ComposeResult:
        """Widgets of the class "content" are hidden while there is a notice."""
        return ()

    def draw(self) -> NoticeText | None:
        """Brings the widgets up to date, or returns why there is nothing to show."""
        raise NotImplementedError

    def hints(self) -> list[Hint]:
        """For the footer, the most useful first."""
        return []

    def redraw(self) -> None:
        if self._input:
            self._input.display = self.typing or bool(self.filter)
        notice = self.draw()
        self.set_class(bool(notice), "-empty")
        if notice:
            self._notice.show(notice_lines(notice, self.width))

    @property
    def width(self) -> int:
        """Known before the page is laid out, so that its first paint is complete."""
        return self.app.size.width

    @property
    def behind(self) -> bool:
        """Whether it wants to be drawn again soon, even without news."""
        return False

    @property
    def screen_rows(self) -> int:
        """How far PgUp and PgDn move."""
        return max(self.size.height - 3, 1)

    @property
    def filter(self) -> str:
        return self._input.value if self._input else ""

    @property
    def typing(self) -> bool:
        return self._input is not None and self.screen.focused is self._input

    def matches(self, text: str) -> bool:
        """Every word of the filter, in any case."""
        return all(word in text.lower() for word in self.filter.lower().split())

    def edit_filter(self) -> None:
        assert self._input
        self._input.display = True
        self.screen.set_focus(self._input)

    def back(self) -> bool:
        """Undoes one thing, and says whether there was any."""
        if self._input and self.filter:
            self._input.value = ""
            return True
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.typing or action in ("move", "move_screen")

    def on_focus(self, event: events.Focus) -> None:
        """Nothing looks different with the focus, so Textual need not restyle and repaint the page."""
        event.prevent_default()

    def on_blur(self, event: events.Blur) -> None:
        event.prevent_default()

    def on_input_changed(self) -> None:
        self.state.on_change()

    def action_move(self, rows: int) -> None:
        """Down the page's charts, table or text."""

    def action_move_screen(self, direction: int) -> None:
        self.action_move(direction * self.screen_rows)

    def action_move_to_end(self, direction: int) -> None:
        self.action_move(direction * _ALL_ROWS)

    def action_open(self) -> None:
        """Whatever is selected."""


class TablePage(Page, Generic[Item]):
    """A subclass gives `COLUMNS`, `cells`, and a `draw` that calls `show_items`."""

    COLUMNS: ClassVar[tuple[TableColumn, ...]]
    HAS_DETAILS: ClassVar[bool] = False

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self.table = RowTable(state, self.COLUMNS)
        self.details = Details(state)
        self._items: Sequence[Item] = ()

    def compose_content(self) -> ComposeResult:
        yield self.table
        if self.HAS_DETAILS:
            yield self.details

    def cells(self, item: Item) -> list[Line]:
        raise NotImplementedError

    def identity(self, item: Item) -> Hashable:
        """The cursor stays with the item of this identity when the order changes."""
        return item

    @property
    def selected(self) -> Item | None:
        return self._items[self.table.cursor_row] if self._items else None

    def show_items(self, items: Sequence[Item], *, stay_on_top: bool = False) -> None:
        """With `stay_on_top`, a cursor on the first row stays there whichever item comes first."""
        cursor = self.table.cursor_row
        if items is not self._items and self._items and not (stay_on_top and cursor == 0):
            wanted = self.identity(self._items[cursor])
            cursor = next((row for row, item in enumerate(items) if self.identity(item) == wanted), 0)
        self._items = items
        self.table.show(len(items), lambda row: self.cells(items[row]), self.width, cursor)

    def on_row_table_moved(self) -> None:
        if self.HAS_DETAILS:
            self.details.scroll_home(animate=False, immediate=True)

    def on_row_table_opened(self) -> None:
        with RUNS_LOCK:
            self.action_open()
        self.state.on_change()

    def action_move(self, rows: int) -> None:
        self.table.move_cursor(row=max(self.table.cursor_row + rows, 0))

    def action_move_screen(self, direction: int) -> None:
        """Scrolls the details if they are too long for their box, and else the table."""
        if self.HAS_DETAILS and self.details.max_scroll_y:
            rows = direction * max(self.details.size.height - 1, 1)
            self.details.scroll_relative(y=rows, animate=False, immediate=True)
        else:
            self.action_move(direction * max(self.table.size.height - 1, 1))


def notice_lines(notice: NoticeText, screen_width: int) -> list[Line]:
    width = min(screen_width - 4, _MAX_NOTICE_COLUMNS)
    heading = wrapped([(notice[0], Color.STRONG)], width)
    details = [line for text in notice[1:] if text for line in wrapped([(text, Color.MUTED)], width)]
    return [*heading, [], *details] if details else heading
