"""The charts of what the collector reads from the machine."""

from watchtrain.charts import units
from watchtrain.charts.inks import Ink, series_ink
from watchtrain.charts.units import Unit
from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice, Gpu
from watchtrain.tui.panel import Panel, Trace
from watchtrain.tui.shown import ShownRun

# A limit that is further off would flatten the line, and is told in words instead.
_NEAR_LIMIT_SHARE = 0.2


def own_cards(shown: ShownRun, host: Host) -> list[str]:
    """The UUIDs of the GPUs that the run uses on this host, in the order of their numbers."""
    cards = [gpu.subject for gpu in sorted(host.facts(Gpu), key=lambda gpu: gpu.number) if gpu.in_use]
    allocated = [card for rank in shown.run.ranks_on(host) for card in rank.tables(tables.ALLOCATOR)]
    return list(dict.fromkeys([*cards, *allocated]))


def card_name(host: Host, card: str) -> str:
    gpu = host.fact(Gpu, card)
    return f"GPU {gpu.number}" if gpu else "GPU"


def columns_panel(
    key: str,
    title: str,
    shown: ShownRun,
    unit: Unit,
    *lines: tuple[str, Table, str],
    limit: float | None = None,
    reach: float | None = None,
) -> Panel:
    """Each line is a label, a table and one of its columns."""
    traces = [
        Trace.of_column(label, shown, series_ink(number), table, column)
        for number, (label, table, column) in enumerate(lines)
        if table.last(column) is not None or table.mean(column) is not None
    ]
    panel = Panel(key, title, traces, unit, reach, limit, empty="No readings")
    if limit and traces:
        near = any(trace.values[-60:].max() > limit * _NEAR_LIMIT_SHARE for trace in traces)
        panel.reach = limit if near else reach
        panel.note = [] if near else [(f"limit {unit.figure(limit)}", Ink.MUTED)]
    return panel


def gpu_memory_panel(shown: ShownRun, host: Host, card: str, title: str = "GPU memory") -> Panel:
    readings = host.table(tables.GPU, card)
    holders = [rank for rank in shown.run.ranks_on(host) if card in rank.tables(tables.ALLOCATOR)]
    allocator = holders[0].table(tables.ALLOCATOR, card) if holders else Table()
    lines = [
        ("", readings, "memory_bytes"),
        ("allocated", allocator, "allocated_bytes"),
        ("reserved", allocator, "reserved_bytes"),
    ]
    limit = readings.last("memory_limit_bytes")
    if limit is None and holders and (device := holders[0].fact(CudaDevice, card)):
        limit = device.total_bytes
    panel = columns_panel(f"memory {card}", title, shown, units.BYTES, *lines, limit=limit)
    panel.reach, panel.note = limit, []
    return _with_forecast(panel, shown, host, "gpu-oom-risk", card)


def fullest_card(host: Host, cards: list[str]) -> str:
    """One that is at risk comes first."""

    def urgency(card: str) -> tuple[bool, float]:
        risk, readings = host.findings.get(("gpu-oom-risk", card)), host.table(tables.GPU, card)
        share = (readings.last("memory_bytes") or 0) / (readings.last("memory_limit_bytes") or 1)
        return bool(risk and risk.active), round(share, 1)

    return max(cards, key=urgency)


def gpu_use_panel(shown: ShownRun, host: Host, cards: list[str], title: str = "GPU use") -> Panel:
    several = len(cards) > 1
    lines = [
        (
            card_name(host, card).removeprefix("GPU ") + ":" if several else "",
            host.table(tables.GPU, card),
            "utilization",
        )
        for card in cards
    ]
    panel = columns_panel(f"use {' '.join(cards)}", title, shown, units.SHARE, *lines)
    panel.reach, panel.empty = 1.0, "This GPU's use cannot be read"
    return panel


def host_memory_panel(shown: ShownRun, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("memory_limit_bytes")
    panel = columns_panel(
        "host memory", "host memory", shown, units.BYTES, ("", table, "memory_bytes"), limit=limit
    )
    return _with_forecast(panel, shown, host, "host-oom-risk")


def shared_memory_panel(shown: ShownRun, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("shm_limit_bytes")
    panel = columns_panel("shm", "/dev/shm", shown, units.BYTES, ("", table, "shm_bytes"), limit=limit)
    return _with_forecast(panel, shown, host, "host-oom-risk", "shm")


def cpu_panel(shown: ShownRun, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("cpu_limit_cores")
    line = "", table, "cpu_cores"
    return columns_panel("cpu", "CPU cores", shown, units.CORES, line, limit=limit, reach=1.0)


def overlaid(panels: list[tuple[int, Panel]]) -> Panel:
    """The first line of each run's panel, by the run's number."""
    traces = [
        trace._replace(label=trace.shown.label, ink=series_ink(number))
        for number, panel in panels
        for trace in panel.traces[:1]
    ]
    first = panels[0][1]
    return Panel(first.key, first.title, traces, first.unit, reach=first.reach, empty=first.empty)


def _with_forecast(panel: Panel, shown: ShownRun, host: Host, kind: str, subject: str = "") -> Panel:
    finding = host.findings.get((kind, subject))
    if finding and finding.active and finding.forecast and shown.state == "running":
        # A forecast of tensors ends below the card's limit, at the room that is left for them.
        panel.forecast, panel.note = finding.forecast, []
        panel.reach = panel.limit = panel.limit or finding.forecast.limit_bytes
        left = formatting.duration(max(round(finding.forecast.full_time - host.now), 1))
        panel.alert = [(f"full in ~{left}", Ink.CRITICAL)]
    return panel
