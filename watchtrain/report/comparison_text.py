"""A comparison as text and as JSON: the answer in a sentence, then the figures behind it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from watchtrain.common import formatting
from watchtrain.model.rank import COMPUTE_PARTS
from watchtrain.model.run import Run
from watchtrain.report import layout, status
from watchtrain.report.comparison import Comparison, Pair
from watchtrain.report.time_split import LABELS
from watchtrain.rules.grouping import finding_groups

# The limits are judgements. Two runs of one script often differ by this much.
_SAME_PACE_RATIO = 1.05
# As they read in "all of the difference is …".
_PHASE_WORDS = {
    "data_wait": "waiting for data",
    "compute": "compute",
    "rollout": "rollouts",
    "validation": "validation",
    "checkpoint": "checkpoints",
    "other": "time between steps",
}
_MEMORY_WORDS = {
    "gpu_allocated": "GPU, allocated",
    "gpu_reserved": "GPU, reserved",
    "trainer": "host, trainer",
    "workers": "host, workers",
}
_MAX_TEXT_LENGTH = 60
# The share of the difference that each must explain to be named as its cause.
_MIN_EPOCH_LENGTH_SHARE = 0.7
_MIN_PHASE_SHARE = 0.3
_MIN_LINE_SHARE = 0.25
# This much rounds to 100%.
_WHOLE_SHARE = 0.995

_Row = tuple[str, ...]


def _answer(runs: tuple[Run, Run], found: Comparison) -> str:
    labels = [f"{letter} ({run.name})" for letter, run in zip("AB", runs, strict=True)]
    a, b = found.seconds
    if not a or not b:
        lacking = " and ".join(label for label, seconds in zip(labels, (a, b), strict=True) if not seconds)
        return f"No step of {lacking} was timed, so speed cannot be compared{_loss_clause(found)}."
    unit = "an epoch" if found.unit == "epoch" else "a step"
    if max(a, b) < _SAME_PACE_RATIO * min(a, b):
        times = f"{formatting.duration(a)} and {formatting.duration(b)} {unit}"
        return f"{labels[0]} and {labels[1]} are about as fast, at {times}{_loss_clause(found)}."
    fast, slow = labels if a < b else labels[::-1]
    times = f"{formatting.duration(max(a, b))} {unit} where {fast} takes {formatting.duration(min(a, b))}"
    return f"{slow} takes {times}, {_ratio(max(a, b) / min(a, b))} as long{_cause(found, b - a)}."


def _cause(found: Comparison, gap: float) -> str:
    """`gap` is B's time less A's."""
    first, second = found.steps_per_epoch
    growth = math.log1p(gap / (found.seconds.a or 1))
    if first and second and math.log(second / first) / growth > _MIN_EPOCH_LENGTH_SHARE:
        return f": its epochs have {max(first, second):,.0f} steps, not {min(first, second):,.0f}"
    shares = {name: (found.phases[name].change or 0) / gap for name in _PHASE_WORDS if name in found.phases}
    phase = max(shares, key=shares.__getitem__, default="")
    if shares.get(phase, 0) < _MIN_PHASE_SHARE:
        cause = ""
    else:
        amount = "all" if shares[phase] >= _WHOLE_SHARE else formatting.percent(shares[phase])
        cause = f": {amount} of the difference is {_PHASE_WORDS[phase]}"
    grown = [change for change in found.lines if (change.seconds.change or 0) / gap > _MIN_LINE_SHARE]
    # The loop that waits for its workers is only where their work shows.
    grown = [change for change in grown if change.worker and phase == "data_wait"] or [
        change for change in grown if not change.worker and not change.line.waits_for_gpu
    ]
    if grown:
        cause += f"{', and' if cause else ':'} what grew most is {grown[0].line.label}"
    return cause


def _loss_clause(found: Comparison) -> str:
    if not found.losses:
        return ""
    name, step, (a, b) = found.losses[-1]
    return f"; at step {step:,}, {name} is {formatting.number(a)} in A and {formatting.number(b)} in B"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 2 else f"{ratio:.1f}×" if ratio < 20 else f"{ratio:,.0f}×"


def _alarm_kinds(run: Run) -> list[str]:
    return [found.finding.kind for found in finding_groups(run) if found.finding.severity != "info"]


def comparison_lines(runs: tuple[Run, Run], found: Comparison) -> Iterator[str]:
    yield from (_answer(runs, found), "")
    for letter, one in zip("AB", runs, strict=True):
        parts = [
            one.name,
            one.id,
            one.state,
            status.progress(one),
            *_alarm_kinds(one),
        ]
        yield f"{letter}: {' · '.join(parts)}"
        yield from (f"   note: {notice}" for notice in one.notices)
    rows: list[_Row] = []
    for title, section in _sections(found).items():
        rows += [("",) * 5, (title, "A", "B", "change", ""), *section] if section else []
    yield from layout.columns(rows)
    if found.settings:
        yield ""
        differing = [
            (
                f"  {name}",
                *(formatting.UNKNOWN if value is None else value[-_MAX_TEXT_LENGTH:] for value in values),
            )
            for name, values in found.settings.items()
        ]
        yield from layout.columns([("Settings that differ", "A", "B"), *differing])


def _sections(found: Comparison) -> dict[str, list[_Row]]:
    speed = [
        _row("step", found.step_seconds, formatting.duration),
        _row("epoch", found.epoch_seconds, formatting.duration),
        _row("steps in an epoch", found.steps_per_epoch, formatting.number),
        _row("samples/s", found.samples_per_second, formatting.number),
        _row("start-up", found.start_up_seconds, formatting.duration),
    ]
    phases = [
        _row(f"  {name}" if name in COMPUTE_PARTS else LABELS[name], pair, formatting.duration)
        for name, pair in found.phases.items()
        if any(pair) and len(found.phases) > 1
    ]
    lines = [
        _row(
            f"{line.frame.short_place} (workers)" if worker else line.frame.short_place,
            pair,
            formatting.duration,
            line.frame.text[:_MAX_TEXT_LENGTH],
        )
        for line, worker, pair in found.lines
    ]
    memory = [
        _row(_MEMORY_WORDS[name], pair, formatting.size)
        for name, pair in found.memory_bytes.items()
        if any(pair)
    ]
    losses = [_row(f"{name} at step {step:,}", pair, formatting.number) for name, step, pair in found.losses]
    return {
        "Speed": [row for row in speed if row[1:3] != (formatting.UNKNOWN,) * 2],
        f"Time for each {found.unit}": phases,
        f"Lines, for each {found.unit}": lines,
        "Peak memory": memory,
        "Loss at equal steps": losses,
    }


def _row(label: str, pair: Pair, spell: Callable[[float | None], str], remark: str = "") -> _Row:
    a = spell(pair.a)
    b = spell(pair.b)
    change = pair.change
    if not change or not math.isfinite(change) or a == b:
        return f"  {label}", a, b, "", remark
    return f"  {label}", a, b, f"{'+' if change > 0 else '-'}{spell(abs(change))}", remark


def comparison_json(runs: tuple[Run, Run], found: Comparison) -> dict[str, Any]:
    return {
        "answer": _answer(runs, found),
        "runs": {
            letter: {
                "id": one.id,
                "name": one.name,
                "state": one.state,
                "steps": one.step,
                "findings": _alarm_kinds(one),
                "notices": one.notices,
            }
            for letter, one in zip("ab", runs, strict=True)
        },
        "step_seconds": _sides(found.step_seconds),
        "epoch_seconds": _sides(found.epoch_seconds),
        "steps_per_epoch": _sides(found.steps_per_epoch),
        "samples_per_second": _sides(found.samples_per_second),
        "start_up_seconds": _sides(found.start_up_seconds),
        "unit": found.unit,
        "phases": {name: _sides(pair) for name, pair in found.phases.items()},
        "lines": [
            {"where": line.frame.place, "text": line.frame.text, "call": line.call, "worker": worker}
            | _sides(pair)
            for line, worker, pair in found.lines
        ],
        "memory_bytes": {name: _sides(pair) for name, pair in found.memory_bytes.items()},
        "losses": [{"name": name, "step": step} | _sides(pair) for name, step, pair in found.losses],
        "settings": {name: {"a": a, "b": b} for name, (a, b) in found.settings.items()},
    }


def _sides(pair: Pair) -> dict[str, Any]:
    return {side: layout.json_number(value) for side, value in pair._asdict().items()}
