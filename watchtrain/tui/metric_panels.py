"""The charts of what the training loop logs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from watchtrain.charts import units
from watchtrain.charts.inks import Ink, series_ink
from watchtrain.common import metric_names
from watchtrain.model import timing
from watchtrain.tui.panel import Panel, Trace
from watchtrain.tui.shown import ShownRun

_SPLIT_LABELS = {None: "train", "train": "train", "validation": "val", "test": "test"}
_SPLITS = ("train", "val", "test")
# They tell splits, or overlaid runs, apart where these run together, and without colour.
_MARKERS = ("", "●", "■", "×", "○", "◆")
_BOOKKEEPING = frozenset(("epoch", "step", "steps", "eta", "time", "runtime", "second", "seconds", "flos"))
_SEPARATOR = re.compile(r"[/.]")


class Family(NamedTuple):
    """One quantity, in training, validation and test."""

    prefix: str
    title: str
    members: tuple[tuple[str, str], ...]  # the split's label, and the metric


def families(metrics: Iterable[str]) -> list[Family]:
    found: dict[tuple[tuple[str, ...], str], dict[str, str]] = {}
    for name in metrics:
        split, words = metric_names.meaning(name)
        label = _SPLIT_LABELS[split]
        taken = not words or label in found.get((words, ""), {})
        found.setdefault((words, name if taken else ""), {})[label] = name
    return sorted(map(_family, found.values()), key=_dullness)


def _dullness(family: Family) -> tuple[bool, ...]:
    """Losses come first, and counters and timings last; the rest keep the order they were logged in."""
    split, name = family.members[0]
    is_loss = metric_names.is_loss(name)
    return (
        not _BOOKKEEPING.isdisjoint(metric_names.meaning(name).words),
        not is_loss,
        is_loss and split != "train",
    )


def _family(members: dict[str, str]) -> Family:
    ordered = tuple((label, members[label]) for label in _SPLITS if label in members)
    name = ordered[0][1]
    parts = [part for part in _SEPARATOR.split(name) if metric_names.meaning(part).words]
    title = name if len(ordered) == 1 else _without_split(name)
    return Family(parts[0] if len(parts) > 1 else "", title, ordered)


def _without_split(name: str) -> str:
    pieces = re.findall(r"[\W_]*[^\W_]+", name)
    return "".join(piece for piece in pieces if metric_names.meaning(piece).words).lstrip("/._- ") or name


def unpaired(paired: list[Family]) -> list[Family]:
    """For overlaid runs, whose colours tell the runs apart and cannot tell the splits apart too."""
    return [Family(family.prefix, member[1], (member,)) for family in paired for member in family.members]


def family_panel(family: Family, runs: list[ShownRun]) -> Panel:
    key = f"metric {family.members[0][1]}"
    if len(runs) > 1:
        return Panel(key, family.title, _overlaid(runs, [family.members[0][1]] * len(runs)))
    traces, quantity = [], metric_names.meaning(family.members[0][1]).words
    for label, metric in family.members:
        split = _SPLITS.index(label) if len(family.members) > 1 else 0
        name = (
            label
            if metric_names.meaning(metric).words == quantity or metric_names.is_whole_loss(metric)
            else metric
        )
        trace = Trace.of_metric(name * bool(split), runs[0], series_ink(split), metric)
        traces.append(trace._replace(marker=_MARKERS[split]))
    return Panel(key, family.title, traces)


def loss_panel(runs: list[ShownRun]) -> Panel:
    """With the validation loss, unless runs are overlaid."""
    first = runs[0]
    main, validation = first.metrics.training_loss, first.metrics.validation_loss
    if len(runs) > 1:
        panel = Panel("loss", "loss", _overlaid(runs, [shown.metrics.training_loss for shown in runs]))
    else:
        members = tuple((label, name) for label, name in (("train", main), ("val", validation)) if name)
        title = "loss" if main and metric_names.is_whole_loss(main) else main or validation or "loss"
        panel = family_panel(Family("", title, members), runs) if members else Panel("loss", title, [])
        if main and not validation and not first.is_log:
            panel.alert = [("add val: watch.log(val_loss=…)", Ink.MUTED)]
    panel.empty = "No loss yet. watch.step(loss) records it." if first.run.step else _no_step(first)
    return panel


def validation_loss_panel(runs: list[ShownRun]) -> Panel:
    return Panel("val loss", "val loss", _overlaid(runs, [shown.metrics.validation_loss for shown in runs]))


def step_time_panel(runs: list[ShownRun]) -> Panel:
    traces = []
    for number, shown in enumerate(runs):
        pace = timing.recent_pace(shown.lead)
        if pace is None:
            continue
        if len(runs) > 1:
            lines = [(shown.label, "step_seconds", pace.step_seconds)]
        else:
            lines = [("", "step_seconds", pace.step_seconds)]
            lines += [] if pace.wait_seconds is None else [("wait", "wait_seconds", pace.wait_seconds)]
        for offset, (label, metric, latest) in enumerate(lines):
            trace = Trace.of_metric(label, shown, series_ink(number + offset), metric)
            traces.append(trace._replace(nan="absent", latest=latest, marker=_marker(number)))
    started = any(shown.run.step for shown in runs)
    empty = "No step has been timed" if started else _no_step(runs[0])
    return Panel("step time", "step time", traces, units.SECONDS, empty=empty)


def _no_step(shown: ShownRun) -> str:
    return "Waiting for the first step" if shown.state == "running" else "No step was made"


def _marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def _overlaid(runs: list[ShownRun], metrics: list[str | None]) -> list[Trace]:
    """Each run keeps its colour and marker on every chart."""
    return [
        Trace.of_metric(shown.label, shown, series_ink(number), metric)._replace(marker=_marker(number))
        for number, (shown, metric) in enumerate(zip(runs, metrics, strict=True))
        if metric and metric in shown.metrics.known
    ]
