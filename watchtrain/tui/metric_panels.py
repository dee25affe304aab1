"""The charts of what the training loop logs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from watchtrain.charts import units
from watchtrain.charts.inks import Ink, series_ink
from watchtrain.model import names, timing
from watchtrain.tui.panel import Panel, Trace
from watchtrain.tui.shown import ShownRun

_SPLIT_LABELS = {None: "train", "train": "train", "validation": "val", "test": "test"}
_SEPARATOR = re.compile(r"[/.]")


class Family(NamedTuple):
    """One quantity, in training, validation and test."""

    prefix: str
    title: str
    members: tuple[tuple[str, str], ...]  # the split's label, and the metric


def families(metrics: Iterable[str]) -> list[Family]:
    found: dict[tuple[tuple[str, ...], str], dict[str, str]] = {}
    for name in metrics:
        split, words = names.meaning(name)
        label = _SPLIT_LABELS[split]
        taken = not words or label in found.get((words, ""), {})
        found.setdefault((words, name if taken else ""), {})[label] = name
    return [_family(members) for members in found.values()]


def _family(members: dict[str, str]) -> Family:
    ordered = tuple((label, members[label]) for label in ("train", "val", "test") if label in members)
    name = ordered[0][1]
    parts = [part for part in _SEPARATOR.split(name) if names.meaning(part).words]
    title = name if len(ordered) == 1 else _without_split(name)
    return Family(parts[0] if len(parts) > 1 else "", title, ordered)


def _without_split(name: str) -> str:
    pieces = re.findall(r"[\W_]*[^\W_]+", name)
    return "".join(piece for piece in pieces if names.meaning(piece).words).lstrip("/._- ") or name


def family_panel(family: Family, runs: list[ShownRun]) -> Panel:
    members = [[pair for pair in family.members if pair[1] in shown.metrics.known] for shown in runs]
    return Panel(
        f"metric {family.members[0][1]}", family.title, _traces(runs, members, len(family.members) > 1)
    )


def loss_panel(runs: list[ShownRun]) -> Panel:
    pairs = [
        (("train", shown.metrics.training_loss), ("val", shown.metrics.validation_loss)) for shown in runs
    ]
    members = [[(label, name) for label, name in pair if name] for pair in pairs]
    main = runs[0].metrics.training_loss
    title = "loss" if not main or names.is_whole_loss(main) else main
    paired = any(label == "val" for pair in members for label, _ in pair)
    panel = Panel("loss", title, _traces(runs, members, paired))
    panel.empty = (
        "No loss yet. watch.step(loss) records it." if runs[0].run.step else "Waiting for the first step"
    )
    if panel.traces and not paired and not runs[0].is_log:
        panel.alert = [("add val: watch.log(val_loss=…)", Ink.MUTED)]
    return panel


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
            traces.append(trace._replace(nan="absent", latest=latest, filled=bool(offset)))
    started = any(shown.run.step for shown in runs)
    empty = "No step has been timed" if started else "Waiting for the first step"
    return Panel("step time", "step time", traces, units.SECONDS, empty=empty)


def _traces(runs: list[ShownRun], members: list[list[tuple[str, str]]], paired: bool) -> list[Trace]:
    """One run's splits differ in colour. Overlaid runs keep their own colours on every chart."""
    traces = []
    for number, (shown, pairs) in enumerate(zip(runs, members, strict=True)):
        for label, metric in pairs:
            split = ("train", "val", "test").index(label) if paired else 0
            if len(runs) == 1:
                text, ink = label * bool(split), series_ink(split)
            else:
                text, ink = shown.label + f" {label}" * bool(split), series_ink(number + split * len(runs))
            traces.append(Trace.of_metric(text, shown, ink, metric))
    return traces
