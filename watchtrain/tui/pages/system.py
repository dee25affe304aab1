"""One host: each GPU, the CPU, memory, storage and the loader's workers."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from watchtrain.charts import units
from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.hardware import Gpu, GpuError
from watchtrain.records.observations import Loader
from watchtrain.tui import panels
from watchtrain.tui.canvas import Rect
from watchtrain.tui.keys import NEXT_HOST, Hint
from watchtrain.tui.pages.base import NoticeText
from watchtrain.tui.pages.charts import ChartLayout, ChartPage, ChartRow
from watchtrain.tui.panels import Panel, columns_panel
from watchtrain.tui.run_view import RunView
from watchtrain.tui.text import Line
from watchtrain.tui.theme import Color

_Section = tuple[Line, list[Callable[[], Panel]]]

_COLUMNS_FOR_FOUR = 150
_MIN_ROWS = 9
_MAX_ROWS = 22


class SystemPage(ChartPage):
    TITLE = "System"
    BINDINGS: ClassVar[list[BindingType]] = [NEXT_HOST]

    def hints(self) -> list[Hint]:
        if self.state.first.is_log:
            return []
        hints = [("move(1)", ""), *super().hints()]
        return [("next_host", ""), *hints] if len(self.state.first.run.hosts) > 1 else hints

    @property
    def _host(self) -> Host:
        view = self.state.first
        return next((host for host in view.run.hosts if host.name == self.state.host_name), view.lead.host)

    def draw(self) -> NoticeText | None:
        if self.state.first.is_log:
            return "No hardware readings", "Another tool's log does not hold them."
        return super().draw()

    def arrange_charts(self, area: Rect) -> ChartLayout:
        view = self.state.first
        host = self._host
        own = panels.own_gpus(view, host)
        idle = [
            gpu.subject
            for gpu in host.facts(Gpu)
            if gpu.subject not in own and len(host.table(tables.GPU, gpu.subject))
        ]
        sections = [
            *(_gpu_section(view, host, uuid, used=True) for uuid in own),
            _machine(view, host),
            *(_processes(view, rank) for rank in view.run.ranks_on(host)),
            *(_gpu_section(view, host, uuid, used=False) for uuid in idle),
        ]
        across = 4 if area.width >= _COLUMNS_FOR_FOUR and own else 2
        rows = [
            ChartRow(charts[start : start + across], None if start else heading)
            for heading, charts in sections
            for start in range(0, len(charts), across)
        ]
        return ChartLayout(rows, _MIN_ROWS, _MAX_ROWS)

    def action_next_host(self) -> None:
        names = [host.name for host in self.state.first.run.hosts]
        self.state.host_name = names[
            (names.index(self._host.name) + 1) % len(names) if self._host.name in names else 0
        ]


def _heading(name: str, *details: str) -> Line:
    return [(name, Color.ACCENT), *((f"  {detail}", Color.MUTED) for detail in details if detail)]


def _gpu_section(view: RunView, host: Host, uuid: str, *, used: bool) -> _Section:
    gpu = host.fact(Gpu, uuid)
    table = host.table(tables.GPU, uuid)
    heading = _heading(
        panels.gpu_name(host, uuid), gpu.model if gpu else "", "" if used else "not used by this run"
    )
    if gpu and gpu.others:
        others = ", ".join(
            f"{user.name} (pid {user.pid}, {formatting.size(user.memory_bytes)})" for user in gpu.others
        )
        heading.append((f"  also on it: {others}", Color.WARNING))
    most_watts = table.last("power_limit_watts")
    return heading, [
        partial(panels.gpu_use_panel, view, host, [uuid], "use"),
        partial(panels.gpu_memory_panel, view, host, uuid, "memory"),
        partial(
            columns_panel,
            f"power {uuid}",
            "power",
            view,
            units.WATTS,
            ("", table, "power_watts"),
            limit=most_watts,
        ),
        partial(
            columns_panel,
            f"heat {uuid}",
            "temperature",
            view,
            units.CELSIUS,
            ("", table, "temperature_celsius"),
        ),
    ]


def _machine(view: RunView, host: Host) -> _Section:
    error = host.fact(GpuError)
    hosts = view.run.hosts
    place = f"host {hosts.index(host) + 1} of {len(hosts)}" if len(hosts) > 1 and host in hosts else ""
    processes = next(iter(view.run.ranks_on(host)), view.lead).table(tables.PROCESSES)
    storage = ("read", processes, "read_bytes_per_second"), ("written", processes, "written_bytes_per_second")
    return _heading(host.name, place, error.reason if error else ""), [
        partial(panels.cpu_panel, view, host),
        partial(panels.host_memory_panel, view, host),
        partial(panels.shared_memory_panel, view, host),
        partial(columns_panel, "storage", "storage", view, units.BYTES_PER_SECOND, *storage, reach=2**20),
    ]


def _processes(view: RunView, rank: Rank) -> _Section:
    table = rank.table(tables.PROCESSES)
    nouns = {"workers": ("child process", "child processes"), "threads": ("thread",)}
    counts = [
        formatting.counted(count, *noun)
        for column, noun in nouns.items()
        if (count := table.last(column)) is not None
    ]
    loaders = [
        f"{loader.phase} loader: batch_size={loader.batch_size} num_workers={loader.num_workers}"
        for loader in rank.facts(Loader)[:2]
    ]
    owners = [("trainer", ""), ("workers", "worker_")] if table.total("workers") else [("trainer", "")]
    cpu, memory = (
        [(owner, table, prefix + column) for owner, prefix in owners]
        for column in ("cpu_cores", "memory_bytes")
    )
    return _heading(
        f"rank {rank.number}", f"pid {rank.trainer.pid}" if rank.trainer else "", *counts, *loaders
    ), [
        partial(columns_panel, f"cpu {rank.number}", "CPU cores", view, units.CORES, *cpu, reach=1.0),
        partial(columns_panel, f"memory {rank.number}", "memory", view, units.BYTES, *memory),
    ]
