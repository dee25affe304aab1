"""The ranks, with the odd one on top, and the chosen one's stacks."""

import time

from watchtrain.charts import units
from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.outliers import ranks_by_oddness
from watchtrain.model.rank import Rank
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.tui.pages.lists import ListPage
from watchtrain.tui.pages.page import draw_notice
from watchtrain.tui.prose import Line
from watchtrain.tui.scrolling import Column
from watchtrain.tui.session import Session
from watchtrain.tui.signs import finding_span, state_span
from watchtrain.tui.stack_lines import frame_lines, stack_lines

_REORDER_SECONDS = 2.0


class RanksPage(ListPage):
    title = "Ranks"
    columns = (
        Column("rank", right=True),
        Column("host", rank=2, most=20),
        Column("state"),
        Column("step", right=True),
        Column("phase", rank=3),
        Column("a step", right=True),
        Column("wait", right=True, rank=1),
        Column("CPU", right=True, rank=5),
        Column("memory", right=True, rank=4),
        Column("GPU memory", right=True, rank=6),
        Column("", most=14),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._ranks: list[Rank] = []
        self._reorder_at = 0.0

    @property
    def hints(self) -> list[tuple[str, str]]:
        if self.session.first.is_log:
            return []
        return [("down", ""), ("stacks", ""), ("open", "its host"), ("page_down", "scroll stacks")]

    def draw(self, grid: Grid, area: Rect) -> None:
        shown = self.session.first
        if shown.is_log:
            draw_notice(grid, area, "No ranks or stacks", "Another tool's log does not hold them.")
            return
        self._order()
        upper, lower = area.cut(min(len(self._ranks) + 1, area.height * 3 // 5))
        self.listing.draw(grid, upper, len(self._ranks), self._row)
        rank = self._ranks[self.listing.chosen]
        stacks, failure = rank.stacks(), rank.ending.failure if rank.ending else None
        lines = stack_lines(stacks)
        if failure:
            lines = [[(f"{failure.type}: {failure.message}", Ink.CRITICAL)], *frame_lines(failure.frames)]
        inside = grid.box(
            lower, [(f"stacks of rank {rank.number}", Ink.STRONG), ("  innermost first", Ink.MUTED)]
        )
        self.details.draw(grid, inside.inset(1), lines)
        if not lines:
            draw_notice(grid, inside, "No stacks", "Press d to take them now." * (rank.state == "running"))

    def _order(self) -> None:
        """Not with every frame: rows should hold still long enough to be read."""
        run = self.session.first.run
        stale = not self._ranks or run.ranks.get(self._ranks[0].number) is not self._ranks[0]
        if stale or time.monotonic() >= self._reorder_at:
            chosen = self._ranks[self.listing.chosen] if self.listing.chosen and not stale else None
            self._ranks = ranks_by_oddness(run) or [self.session.first.lead]
            self._reorder_at = time.monotonic() + _REORDER_SECONDS
            self.listing.chosen = self._ranks.index(chosen) if chosen in self._ranks else 0

    def _row(self, index: int) -> list[Line]:
        rank, shown = self._ranks[index], self.session.first
        pace, pulse, processes = timing.recent_pace(rank), rank.pulse, rank.table(tables.PROCESSES)
        cores, memory = (_with_workers(processes, column) for column in ("cpu_cores", "memory_bytes"))
        cards = [table.last("allocated_bytes") or 0.0 for table in rank.tables(tables.ALLOCATOR).values()]
        blamed = [found for found in shown.findings if found.active and found.rank == rank.number]
        where = next((stack.where for stack in rank.stacks() if stack.where and not stack.worker), None)
        texts = [
            f"{rank.step:,}",
            pulse.phase if pulse and rank.state == "running" else "",
            formatting.duration(pace.step_seconds if pace else None),
            formatting.duration(pace.wait_seconds if pace else None),
            formatting.UNKNOWN if cores is None else units.CORES.figure(cores),
            formatting.size(memory),
            formatting.size(sum(cards)) if cards else "",
        ]
        figures: list[Line] = [[(text, Ink.TEXT)] if text else [] for text in texts]
        return [
            [(str(rank.number), Ink.STRONG)],
            [(rank.host.name, Ink.MUTED)],
            [state_span(rank.state)],
            *figures,
            [
                *(span for found in blamed[:1] for span in (finding_span(found), ("  ", Ink.TEXT))),
                *([(where.short_place, Ink.MUTED)] if where else []),
            ],
        ]

    def do_open(self) -> None:
        if self._ranks:
            self.session.host_name, self.session.page = self._ranks[self.listing.chosen].host.name, "System"


def _with_workers(processes: Table, column: str) -> float | None:
    own = processes.last(column)
    return None if own is None else own + (processes.last(f"worker_{column}") or 0.0)
