"""One host: each GPU, the CPU, memory, storage and the loader's workers."""

from collections.abc import Callable
from functools import partial

from watchtrain.charts import units
from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.hardware import Gpu, GpuTrouble
from watchtrain.records.observations import Loader
from watchtrain.tui import hardware_panels as hardware
from watchtrain.tui.hardware_panels import columns_panel
from watchtrain.tui.pages.charts import ChartPage, Row
from watchtrain.tui.pages.page import draw_notice
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import Line
from watchtrain.tui.shown import ShownRun

_Section = tuple[Line, list[Callable[[], Panel]]]

_COLUMNS_FOR_FOUR = 150
_MIN_ROWS, _MAX_ROWS = 9, 22


class SystemPage(ChartPage):
    title = "System"

    @property
    def hints(self) -> list[tuple[str, str]]:
        if self.session.first.is_log:
            return []
        return [*[("host", "")] * (len(self.session.first.run.hosts) > 1), ("down", ""), *super().hints]

    @property
    def _host(self) -> Host:
        shown = self.session.first
        return next(
            (host for host in shown.run.hosts if host.name == self.session.host_name), shown.lead.host
        )

    def draw(self, grid: Grid, area: Rect) -> None:
        shown, host = self.session.first, self._host
        if shown.is_log:
            draw_notice(grid, area, "No hardware readings", "Another tool's log does not hold them.")
            return
        own = hardware.own_cards(shown, host)
        idle = [
            gpu.subject
            for gpu in host.facts(Gpu)
            if gpu.subject not in own and len(host.table(tables.GPU, gpu.subject))
        ]
        sections = [
            *(_card(shown, host, card, used=True) for card in own),
            _machine(shown, host),
            *(_processes(shown, rank) for rank in shown.run.ranks_on(host)),
            *(_card(shown, host, card, used=False) for card in idle),
        ]
        across = 4 if area.width >= _COLUMNS_FOR_FOUR and own else 2
        rows = [
            Row(panels[start : start + across], None if start else heading)
            for heading, panels in sections
            for start in range(0, len(panels), across)
        ]
        self.draw_rows(grid, area, rows, _MIN_ROWS, _MAX_ROWS)

    def do_host(self) -> None:
        names = [host.name for host in self.session.first.run.hosts]
        self.session.host_name = names[
            (names.index(self._host.name) + 1) % len(names) if self._host.name in names else 0
        ]


def _heading(name: str, *details: str) -> Line:
    return [(name, Ink.ACCENT), *((f"  {detail}", Ink.MUTED) for detail in details if detail)]


def _card(shown: ShownRun, host: Host, card: str, *, used: bool) -> _Section:
    gpu, table = host.fact(Gpu, card), host.table(tables.GPU, card)
    heading = _heading(
        hardware.card_name(host, card), gpu.model if gpu else "", "" if used else "not used by this run"
    )
    if gpu and gpu.others:
        others = ", ".join(
            f"{user.name} (pid {user.pid}, {formatting.size(user.memory_bytes)})" for user in gpu.others
        )
        heading.append((f"  also on it: {others}", Ink.WARNING))
    most_watts = table.last("power_limit_watts")
    return heading, [
        partial(hardware.gpu_use_panel, shown, host, [card], "use"),
        partial(hardware.gpu_memory_panel, shown, host, card, "memory"),
        partial(
            columns_panel,
            f"power {card}",
            "power",
            shown,
            units.WATTS,
            ("", table, "power_watts"),
            limit=most_watts,
        ),
        partial(
            columns_panel,
            f"heat {card}",
            "temperature",
            shown,
            units.CELSIUS,
            ("", table, "temperature_celsius"),
        ),
    ]


def _machine(shown: ShownRun, host: Host) -> _Section:
    trouble, hosts = host.fact(GpuTrouble), shown.run.hosts
    place = f"host {hosts.index(host) + 1} of {len(hosts)}" if len(hosts) > 1 and host in hosts else ""
    processes = next(iter(shown.run.ranks_on(host)), shown.lead).table(tables.PROCESSES)
    storage = ("read", processes, "read_bytes_per_second"), ("written", processes, "written_bytes_per_second")
    return _heading(host.name, place, trouble.reason if trouble else ""), [
        partial(hardware.cpu_panel, shown, host),
        partial(hardware.host_memory_panel, shown, host),
        partial(hardware.shared_memory_panel, shown, host),
        partial(columns_panel, "storage", "storage", shown, units.BYTES_PER_SECOND, *storage, reach=2**20),
    ]


def _processes(shown: ShownRun, rank: Rank) -> _Section:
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
        partial(columns_panel, f"cpu {rank.number}", "CPU cores", shown, units.CORES, *cpu, reach=1.0),
        partial(columns_panel, f"memory {rank.number}", "memory", shown, units.BYTES, *memory),
    ]
