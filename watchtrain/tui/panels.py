"""What each chart shows: the metrics that the loop logs, and the readings of the hardware."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from watchtrain.charts import units
from watchtrain.charts.units import NUMBER, Unit
from watchtrain.common import formatting, metric_names
from watchtrain.model import timing
from watchtrain.model.host import Host
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.findings import Forecast
from watchtrain.records.hardware import CudaDevice, Gpu
from watchtrain.records.rows import Floats
from watchtrain.tui.canvas import Span
from watchtrain.tui.plot import NanMeaning, Series
from watchtrain.tui.run_view import Axis, RunView
from watchtrain.tui.theme import Color, series_color


class Trace(NamedTuple):
    """One line. A metric has steps; a reading of the hardware has times only."""

    label: str
    view: RunView
    color: int
    times: Floats
    values: Floats
    steps: Floats | None = None
    metric: str = ""
    marker: str = ""
    nan: NanMeaning = "value"
    latest: float | None = None  # a steadier figure for the legend than the last value

    @classmethod
    def of_metric(cls, label: str, view: RunView, color: int, metric: str) -> "Trace":
        curve = view.run.curve(metric)
        return cls(label, view, color, curve.times, curve.values, curve.steps, metric)

    @classmethod
    def of_column(cls, label: str, view: RunView, color: int, table: Table, column: str) -> "Trace":
        return cls(label, view, color, table.time, table[column], nan="unknown")

    def series(self, axis: Axis) -> Series:
        line = Series(self.times, self.values, self.color, self.view.axes.origin, self.nan, self.marker)
        if self.steps is None:
            return line
        blocks = self.view.blocks[self.metric]
        blocks.follow(self.times, self.values)
        if axis == "time":
            return line._replace(blocks=blocks)
        parts = self.view.run.history_of(self.metric).lineage_parts(self.metric)
        return line._replace(x=self.steps_on(axis), origin=0.0, parts=parts, blocks=blocks)

    def steps_on(self, axis: Axis) -> Floats:
        assert self.steps is not None
        return self.view.script_steps(self.metric) if axis == "script steps" else self.steps

    def nearest(self, time: float) -> int:
        after = min(int(self.times.searchsorted(time)), len(self.times) - 1)
        earlier_is_nearer = after > 0 and time - self.times[after - 1] < self.times[after] - time
        return after - 1 if earlier_is_nearer else after


@dataclass
class Panel:
    key: str  # the same from frame to frame, and unique on its page
    title: str
    traces: list[Trace]
    unit: Unit = NUMBER
    reach: float | None = None
    limit: float | None = None
    forecast: Forecast | None = None
    alert: list[Span] = field(default_factory=list)  # ahead of the other lines' figures
    note: list[Span] = field(default_factory=list)  # at the right of the title, where there is room
    empty: str = "Nothing recorded yet"

    def __post_init__(self) -> None:
        self.traces = [trace for trace in self.traces if len(trace.values)]

    @property
    def has_steps(self) -> bool:
        return all(trace.steps is not None for trace in self.traces)


_SPLIT_LABELS = {None: "train", "train": "train", "validation": "val", "test": "test"}
_SPLITS = ("train", "val", "test")
# They tell splits, or overlaid runs, apart where these run together, and without colour.
_MARKERS = ("", "●", "■", "×", "○", "◆")
_BOOKKEEPING = frozenset(("epoch", "step", "steps", "eta", "time", "runtime", "second", "seconds", "flos"))
_SEPARATOR = re.compile(r"[/.]")


class MetricFamily(NamedTuple):
    """One quantity, in training, validation and test."""

    prefix: str
    title: str
    members: tuple[tuple[str, str], ...]  # the split's label, and the metric


def families(metrics: Iterable[str]) -> list[MetricFamily]:
    found: dict[tuple[tuple[str, ...], str], dict[str, str]] = {}
    for name in metrics:
        split, words = metric_names.meaning(name)
        label = _SPLIT_LABELS[split]
        taken = not words or label in found.get((words, ""), {})
        found.setdefault((words, name if taken else ""), {})[label] = name
    listed = sorted(map(_family, found.values()), key=_sort_key)
    by_metric = {family.members[0][1]: family for family in listed}
    # Rewards lead, and so leave the groups of their prefixes.
    rewards = [by_metric.pop(name)._replace(prefix="") for name in metric_names.rewards(by_metric)]
    return [*rewards, *by_metric.values()]


def _sort_key(family: MetricFamily) -> tuple[bool, ...]:
    """Losses come first, and counters and timings last; the rest keep the order they were logged in."""
    split, name = family.members[0]
    is_loss = metric_names.is_loss(name)
    return (
        not _BOOKKEEPING.isdisjoint(metric_names.meaning(name).words),
        not is_loss,
        is_loss and split != "train",
    )


def _family(members: dict[str, str]) -> MetricFamily:
    ordered = tuple((label, members[label]) for label in _SPLITS if label in members)
    name = ordered[0][1]
    parts = [part for part in _SEPARATOR.split(name) if metric_names.meaning(part).words]
    title = name if len(ordered) == 1 else _without_split(name)
    return MetricFamily(parts[0] if len(parts) > 1 else "", title, ordered)


def _without_split(name: str) -> str:
    pieces = re.findall(r"[\W_]*[^\W_]+", name)
    return "".join(piece for piece in pieces if metric_names.meaning(piece).words).lstrip("/._- ") or name


def unpaired(paired: list[MetricFamily]) -> list[MetricFamily]:
    """For overlaid runs, whose colours tell the runs apart and cannot tell the splits apart too."""
    return [
        MetricFamily(family.prefix, member[1], (member,)) for family in paired for member in family.members
    ]


def family_panel(family: MetricFamily, runs: list[RunView]) -> Panel:
    key = f"metric {family.members[0][1]}"
    if len(runs) > 1:
        return Panel(key, family.title, _overlaid(runs, [family.members[0][1]] * len(runs)))
    traces = []
    quantity = metric_names.meaning(family.members[0][1]).words
    for label, metric in family.members:
        split = _SPLITS.index(label) if len(family.members) > 1 else 0
        name = (
            label
            if metric_names.meaning(metric).words == quantity or metric_names.is_whole_loss(metric)
            else metric
        )
        trace = Trace.of_metric(name if split else "", runs[0], series_color(split), metric)
        traces.append(trace._replace(marker=_MARKERS[split]))
    return Panel(key, family.title, traces)


def loss_panel(runs: list[RunView]) -> Panel:
    """With the validation loss, unless runs are overlaid."""
    first = runs[0]
    main = first.metrics.training_loss
    validation = first.metrics.validation_loss
    if len(runs) > 1:
        panel = Panel("loss", "loss", _overlaid(runs, [view.metrics.training_loss for view in runs]))
    else:
        members = tuple((label, name) for label, name in (("train", main), ("val", validation)) if name)
        title = "loss" if main and metric_names.is_whole_loss(main) else main or validation or "loss"
        panel = family_panel(MetricFamily("", title, members), runs) if members else Panel("loss", title, [])
        if main and not (validation or first.is_log or first.metrics.reward):
            panel.alert = [("add val: watch.log(val_loss=…)", Color.MUTED)]
    panel.empty = "No loss yet. watch.step(loss) records it." if first.run.step else _no_step(first)
    return panel


def reward_panel(runs: list[RunView]) -> Panel:
    """With the reward in evaluation, unless runs are overlaid."""
    if len(runs) > 1:
        return Panel("reward", "reward", _overlaid(runs, [view.metrics.reward for view in runs]))
    names = runs[0].metrics
    pairs = (("train", names.reward), ("val", names.validation_reward))
    members = tuple((label, name) for label, name in pairs if name)
    return family_panel(MetricFamily("", members[0][1], members), runs)


def validation_loss_panel(runs: list[RunView]) -> Panel:
    return Panel("val loss", "val loss", _overlaid(runs, [view.metrics.validation_loss for view in runs]))


def step_time_panel(runs: list[RunView]) -> Panel:
    traces = []
    for number, view in enumerate(runs):
        pace = timing.recent_pace(view.lead)
        if pace is None:
            continue
        if len(runs) > 1:
            lines = [(view.label, "step_seconds", pace.step_seconds)]
        else:
            lines = [("", "step_seconds", pace.step_seconds)]
            lines += [] if pace.wait_seconds is None else [("wait", "wait_seconds", pace.wait_seconds)]
        for offset, (label, metric, latest) in enumerate(lines):
            trace = Trace.of_metric(label, view, series_color(number + offset), metric)
            traces.append(trace._replace(nan="absent", latest=latest, marker=_marker(number)))
    started = any(view.run.step for view in runs)
    empty = "No step has been timed" if started else _no_step(runs[0])
    return Panel("step time", "step time", traces, units.SECONDS, empty=empty)


def _no_step(view: RunView) -> str:
    return "Waiting for the first step" if view.state == "running" else "No step was made"


def _marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def _overlaid(runs: list[RunView], metrics: list[str | None]) -> list[Trace]:
    """Each run keeps its colour and marker on every chart."""
    return [
        Trace.of_metric(view.label, view, series_color(number), metric)._replace(marker=_marker(number))
        for number, (view, metric) in enumerate(zip(runs, metrics, strict=True))
        if metric and metric in view.metrics.known
    ]


# A limit that is further off would flatten the line, and is news in words instead.
_NEAR_LIMIT_SHARE = 0.2


def own_gpus(view: RunView, host: Host) -> list[str]:
    """The UUIDs of the GPUs that the run uses on this host, in the order of their numbers."""
    uuids = [gpu.subject for gpu in sorted(host.facts(Gpu), key=lambda gpu: gpu.number) if gpu.in_use]
    allocated = [uuid for rank in view.run.ranks_on(host) for uuid in rank.tables(tables.ALLOCATOR)]
    return list(dict.fromkeys([*uuids, *allocated]))


def gpu_name(host: Host, uuid: str) -> str:
    gpu = host.fact(Gpu, uuid)
    return f"GPU {gpu.number}" if gpu else "GPU"


def columns_panel(
    key: str,
    title: str,
    view: RunView,
    unit: Unit,
    *lines: tuple[str, Table, str],
    limit: float | None = None,
    reach: float | None = None,
) -> Panel:
    """Each line is a label, a table and one of its columns."""
    traces = [
        Trace.of_column(label, view, series_color(number), table, column)
        for number, (label, table, column) in enumerate(lines)
        if table.last(column) is not None or table.mean(column) is not None
    ]
    panel = Panel(key, title, traces, unit, reach, limit, empty="No readings")
    if limit and traces:
        near = any(trace.values[-60:].max() > limit * _NEAR_LIMIT_SHARE for trace in traces)
        panel.reach = limit if near else reach
        panel.note = [] if near else [(f"limit {unit.figure(limit)}", Color.MUTED)]
    return panel


def gpu_memory_panel(view: RunView, host: Host, uuid: str, title: str = "GPU memory") -> Panel:
    readings = host.table(tables.GPU, uuid)
    holders = [rank for rank in view.run.ranks_on(host) if uuid in rank.tables(tables.ALLOCATOR)]
    allocator = holders[0].table(tables.ALLOCATOR, uuid) if holders else Table()
    lines = [
        ("", readings, "memory_bytes"),
        ("allocated", allocator, "allocated_bytes"),
        ("reserved", allocator, "reserved_bytes"),
    ]
    limit = readings.last("memory_limit_bytes")
    if limit is None and holders and (device := holders[0].fact(CudaDevice, uuid)):
        limit = device.total_bytes
    panel = columns_panel(f"memory {uuid}", title, view, units.BYTES, *lines, limit=limit)
    panel.reach = limit
    panel.note = []
    return _with_forecast(panel, view, host, "gpu-oom-risk", uuid)


def fullest_gpu(host: Host, uuids: list[str]) -> str:
    """One that is at risk comes first."""

    def urgency(uuid: str) -> tuple[bool, float]:
        risk = host.findings.get(("gpu-oom-risk", uuid))
        readings = host.table(tables.GPU, uuid)
        share = (readings.last("memory_bytes") or 0) / (readings.last("memory_limit_bytes") or 1)
        return bool(risk and risk.active), round(share, 1)

    return max(uuids, key=urgency)


def gpu_use_panel(view: RunView, host: Host, uuids: list[str], title: str = "GPU use") -> Panel:
    several = len(uuids) > 1
    lines = [
        (
            gpu_name(host, uuid).removeprefix("GPU ") + ":" if several else "",
            host.table(tables.GPU, uuid),
            "utilization",
        )
        for uuid in uuids
    ]
    panel = columns_panel(f"use {' '.join(uuids)}", title, view, units.SHARE, *lines)
    panel.reach = 1.0
    panel.empty = "This GPU's use cannot be read"
    return panel


def host_memory_panel(view: RunView, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("memory_limit_bytes")
    panel = columns_panel(
        "host memory", "host memory", view, units.BYTES, ("", table, "memory_bytes"), limit=limit
    )
    return _with_forecast(panel, view, host, "host-oom-risk")


def shared_memory_panel(view: RunView, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("shm_limit_bytes")
    panel = columns_panel("shm", "/dev/shm", view, units.BYTES, ("", table, "shm_bytes"), limit=limit)
    return _with_forecast(panel, view, host, "host-oom-risk", "shm")


def cpu_panel(view: RunView, host: Host) -> Panel:
    table = host.table(tables.HOST)
    limit = table.last("cpu_limit_cores")
    line = "", table, "cpu_cores"
    return columns_panel("cpu", "CPU cores", view, units.CORES, line, limit=limit, reach=1.0)


def overlaid(panels: list[tuple[int, Panel]]) -> Panel:
    """The first line of each run's panel, by the run's number."""
    traces = [
        trace._replace(label=trace.view.label, color=series_color(number))
        for number, panel in panels
        for trace in panel.traces[:1]
    ]
    first = panels[0][1]
    return Panel(first.key, first.title, traces, first.unit, reach=first.reach, empty=first.empty)


def _with_forecast(panel: Panel, view: RunView, host: Host, kind: str, subject: str = "") -> Panel:
    finding = host.findings.get((kind, subject))
    if finding and finding.active and finding.forecast and view.state == "running":
        # A forecast of tensors ends below the GPU's limit, at the room that is left for them.
        panel.forecast = finding.forecast
        panel.note = []
        panel.reach = panel.limit or finding.forecast.limit_bytes
        panel.limit = panel.limit or finding.forecast.limit_bytes
        left = formatting.duration(max(round(finding.forecast.full_time - host.now), 1))
        panel.alert = [(f"full in ~{left}", Color.CRITICAL)]
    return panel
