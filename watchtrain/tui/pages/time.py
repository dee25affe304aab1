"""Where the wall time went, and the hottest lines with their calls, over the range that the charts show."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical

from watchtrain.charts.scales import clock
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.call_tree import Node
from watchtrain.records import tables
from watchtrain.records.stacks import Site
from watchtrain.report.time_split import LABELS, STEP_PARTS
from watchtrain.tui.call_rows import CallRow, CallRows
from watchtrain.tui.canvas import Rect
from watchtrain.tui.keys import TREE_KEYS, Hint
from watchtrain.tui.pages.base import notice_lines
from watchtrain.tui.pages.charts import ChartLayout, ChartPage, ChartRow
from watchtrain.tui.panels import step_time_panel
from watchtrain.tui.run_view import time_parts
from watchtrain.tui.state import DashboardState
from watchtrain.tui.table import RowTable, TableColumn
from watchtrain.tui.text import GAP, Line, bar
from watchtrain.tui.theme import Color, pale, series_color
from watchtrain.tui.widgets import TextView, set_title

_COLUMNS = (
    TableColumn("time", right=True),
    TableColumn("", drop_order=4),
    TableColumn("share", right=True, drop_order=1),
    TableColumn("line", max_width=44),
    TableColumn("in", drop_order=2),
    TableColumn("calls", drop_order=3, max_width=28),
    TableColumn("code", max_width=12),
)
_MARKS = {None: "  ", False: "▸ ", True: "▾ "}
_MIN_WIDTH_FOR_CALLS = 120  # on a narrower screen, a line's call stands before its code
_SPLIT_TEXT_COLUMNS = 32  # of a line of the split, all but its bar, with the box
_MIN_SPLIT_ROWS = 7  # within the box, by the stylesheet


class TimePage(ChartPage):
    TITLE = "Time"
    BINDINGS: ClassVar[list[BindingType]] = [*TREE_KEYS]

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._split = TextView(state, id="wall-time", classes="box")
        self._table = RowTable(state, _COLUMNS)
        self._tree = CallRows()
        self._rows: list[CallRow] = []
        self._no_lines = TextView(state, classes="notice")
        self._lines_box = Vertical(self._table, self._no_lines, classes="box")

    def compose_content(self) -> ComposeResult:
        yield Horizontal(self._split, self.grid, id="time-top")
        yield self._lines_box

    def hints(self) -> list[Hint]:
        hints = [("move(1)", "lines")]
        if (row := self._selected) and row.is_open is not None and not self.grid.maximised:
            hints.append(("toggle_calls", "hide calls" if row.is_open else "show calls"))
        return [*hints, *(hint for hint in super().hints() if hint[0] != "next_chart(1)")]

    def arrange_charts(self, area: Rect) -> ChartLayout:
        return ChartLayout([ChartRow([partial(step_time_panel, self.state.runs[:1])])])

    def draw(self) -> None:
        self.set_class(self.grid.maximised, "-maximised")
        self.grid.redraw()
        if not self.grid.maximised:
            period = self.state.period(self.state.first)
            self._draw_split(period)
            self._draw_hot_lines(period)

    @property
    def screen_rows(self) -> int:
        return max(self._table.size.height - 1, 1)

    def action_move(self, rows: int) -> None:
        self._table.move_cursor(row=max(self._table.cursor_row + rows, 0))

    def on_row_table_opened(self) -> None:
        self.action_toggle_calls()
        self.state.on_change()

    def action_toggle_calls(self) -> None:
        if self.grid.maximised:
            self.action_open()
        elif row := self._selected:
            self._tree.toggle(row)

    @property
    def _selected(self) -> CallRow | None:
        cursor = self._table.cursor_row
        return self._rows[cursor] if 0 <= cursor < len(self._rows) else None

    def _scope(self) -> str:
        viewport = self.state.viewport
        if not viewport.zoomed:
            return "the whole run"
        axis, start, end = viewport.window(viewport.axis)
        if axis != "time":
            return f"{axis} {start:,.0f}–{end:,.0f}"
        return f"{clock(round(start))}–{clock(round(end))}"

    def _draw_split(self, period: tuple[float, float]) -> None:
        view = self.state.first
        width = min(max(self.width // 3, 40), self.width // 2)
        self._split.styles.width = width
        parts = time_parts(view, period)
        total = sum(part.seconds for part in parts)
        within = timing.compute_parts(view.lead, *period)
        has_room = len(parts) + len(within) <= max(self._split.size.height, _MIN_SPLIT_ROWS)

        def line(name: str, seconds: float, bar_color: int, name_color: int, share_color: int) -> Line:
            return [
                (f"{name:<12}", name_color),
                (f"{formatting.percent(seconds / total):>4} ", share_color),
                *bar(seconds / total, max(width - _SPLIT_TEXT_COLUMNS, 0), bar_color),
                (f" {formatting.duration(seconds):>10}", Color.MUTED),
            ]

        lines = []
        for part in parts:
            lines.append(line(part.name, part.seconds, part.color, Color.TEXT, Color.STRONG))
            if has_room and part.name in [LABELS[name] for name in STEP_PARTS]:
                for name, seconds in within.items():
                    lines.append(line(f"  {name}", seconds, pale(part.color), Color.MUTED, Color.MUTED))
        set_title(self._split, [("wall time", Color.STRONG), (f"  {self._scope()}", Color.MUTED)], self.state)
        self._split.show(lines or [[("Not measured", Color.MUTED)]])

    def _draw_hot_lines(self, period: tuple[float, float]) -> None:
        view = self.state.first
        roots = view.hot_lines(period)
        rows = self._tree.of(roots)
        cursor = self._cursor_in(rows)
        self._rows = rows
        title: Line = [("hottest lines", Color.STRONG)]
        if any(root.site.worker for root in roots):
            title.append(("  a worker's line counts the time of all workers", Color.MUTED))
        set_title(self._lines_box, title, self.state)
        self._table.display = bool(rows)
        self._no_lines.display = not rows
        if not rows:
            reason = "Another tool's log does not say where the time went." if view.is_log else ""
            self._no_lines.show(notice_lines(("No samples in this range", reason), self.width))
        is_wide = self.width >= _MIN_WIDTH_FOR_CALLS
        self._table.show(
            len(rows), lambda row: _cells(rows[row], roots[0].seconds, is_wide), self.width - 2, cursor
        )

    def _cursor_in(self, rows: list[CallRow]) -> int:
        """It stays with its row when the order changes, unless it is at the top."""
        selected = self._selected
        if selected is None or self._table.cursor_row == 0:
            return 0
        nearest = max(min(self._table.cursor_row, len(rows) - 1), 0)
        return next((number for number, row in enumerate(rows) if row.key == selected.key), nearest)


def _cells(row: CallRow, max_seconds: float, is_wide: bool) -> list[Line]:
    node = row.nodes[0]
    seconds = sum(one.seconds for one in row.nodes)
    part, color = _part(node.main_site)
    note = ""
    detail = ""
    if len(row.nodes) > 1:
        name = (f"{len(row.nodes)} more", Color.MUTED)
    elif node.line:
        frame = node.line.frame
        name = (node.name, Color.ACCENT if frame.own else Color.MUTED)
        note = node.line.note
        detail = frame.text.strip() or frame.function
    else:
        name = (node.name, Color.TEXT)
        detail = _origin(node)
    code: Line = [(detail, Color.MUTED)] if detail else []
    if note and not is_wide and not row.is_open:
        code = [(note, Color.TEXT), GAP, *code]
    return [
        [(formatting.duration(seconds), Color.TEXT if row.depth else Color.STRONG)],
        bar(seconds / max_seconds, 14, pale(color) if row.depth else color),
        [(formatting.percent(sum(one.share for one in row.nodes)), Color.MUTED)],
        [(" " * row.depth + _MARKS[row.is_open], Color.MUTED), name],
        [(part, Color.MUTED)],
        [(note, Color.TEXT)] if note and is_wide else [],
        code,
    ]


def _origin(node: Node) -> str:
    library = node.call.library if node.call else ""
    return f"{library}, via {' → '.join(node.via)}" if node.via else library


def _part(site: Site) -> tuple[str, int]:
    """A row that runs in several phases goes by the one in which it took longest."""
    if site.worker:
        part = "worker"
    elif site.phase != tables.TRAINING:
        part = site.phase
    else:
        part = "wait" if site.fetching else "step"
    colors = {"step": 0, "wait": 1, "worker": 1, tables.CHECKPOINT: 3, tables.ROLLOUT: 4}
    return part, series_color(colors.get(part, 2))
