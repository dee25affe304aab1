"""The ranks, with the odd one on top, and the selected one's stacks."""

import time

from watchtrain.charts import units
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.outliers import ranks_by_oddness
from watchtrain.model.rank import Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.tui.keys import Hint
from watchtrain.tui.pages.base import NoticeText, TablePage
from watchtrain.tui.run_view import RunView
from watchtrain.tui.state import DashboardState
from watchtrain.tui.table import TableColumn
from watchtrain.tui.text import Line, finding_span, frame_lines, stack_lines, state_span
from watchtrain.tui.theme import Color

_REORDER_SECONDS = 2.0  # rows should hold still long enough to be read


class RanksPage(TablePage[Rank]):
    TITLE = "Ranks"
    HAS_DETAILS = True
    COLUMNS = (
        TableColumn("rank", right=True),
        TableColumn("host", drop_order=3, max_width=20),
        TableColumn("state"),
        TableColumn("step", right=True),
        TableColumn("phase", drop_order=4),
        TableColumn("a step", right=True),
        TableColumn("wait", right=True, drop_order=2),
        TableColumn("CPU", right=True, drop_order=6),
        TableColumn("memory", right=True, drop_order=5),
        TableColumn("GPU memory", right=True, drop_order=7),
        TableColumn("finding", drop_order=1),
        TableColumn("line"),
    )

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._view: RunView | None = None
        self._ranks: list[Rank] = []
        self._reorder_at = 0.0

    def hints(self) -> list[Hint]:
        if self.state.first.is_log:
            return []
        return [("move(1)", ""), ("stacks", ""), ("open", "its host"), ("move_screen(1)", "scroll stacks")]

    def draw(self) -> NoticeText | None:
        view = self.state.first
        if view.is_log:
            return "No ranks or stacks", "Another tool's log does not hold them."
        if self._view is None or self._view.run is not view.run or time.monotonic() >= self._reorder_at:
            self._ranks = ranks_by_oddness(view.run) or [view.lead]
            self._reorder_at = time.monotonic() + _REORDER_SECONDS
        self._view = view
        self.show_items(self._ranks, stay_on_top=True)
        rank = self.selected or view.lead
        title: Line = [(f"stacks of rank {rank.number}", Color.STRONG), ("  innermost first", Color.MUTED)]
        self.details.show(title, _stack_lines(rank))
        return None

    def cells(self, item: Rank) -> list[Line]:
        rank = item
        view = self._view
        assert view
        pace = timing.recent_pace(rank)
        heartbeat = rank.heartbeat
        processes = rank.table(tables.PROCESSES)
        cores, memory = (_with_workers(processes, column) for column in ("cpu_cores", "memory_bytes"))
        allocated = [table.last("allocated_bytes") or 0.0 for table in rank.tables(tables.ALLOCATOR).values()]
        blamed = [found for found in view.findings if found.active and found.rank == rank.number]
        where = next((stack.where for stack in rank.stacks() if stack.where and not stack.worker), None)
        texts = [
            f"{rank.step:,}",
            heartbeat.phase if heartbeat and rank.state == "running" else "",
            formatting.duration(pace.step_seconds if pace else None),
            formatting.duration(pace.wait_seconds if pace else None),
            formatting.UNKNOWN if cores is None else units.CORES.figure(cores),
            formatting.size(memory),
            formatting.size(sum(allocated)) if allocated else "",
        ]
        figures: list[Line] = [[(text, Color.TEXT)] if text else [] for text in texts]
        return [
            [(str(rank.number), Color.STRONG)],
            [(rank.host.name, Color.MUTED)],
            [state_span(rank.state, stalled=view.is_stalled(rank))],
            *figures,
            [finding_span(blamed[0])] if blamed else [],
            [(where.short_place, Color.MUTED)] if where else [],
        ]

    def action_open(self) -> None:
        if self.selected:
            self.state.host_name = self.selected.host.name
            self.state.page = "System"


def _stack_lines(rank: Rank) -> list[Line]:
    if rank.ending and (failure := rank.ending.failure):
        return [[(f"{failure.type}: {failure.message}", Color.CRITICAL)], *frame_lines(failure.frames)]
    advice = " Press d to take them now." if rank.state == "running" else ""
    return stack_lines(rank.stacks()) or [[(f"No stacks.{advice}", Color.MUTED)]]


def _with_workers(processes: Table, column: str) -> float | None:
    own = processes.last(column)
    return None if own is None else own + (processes.last(f"worker_{column}") or 0.0)
