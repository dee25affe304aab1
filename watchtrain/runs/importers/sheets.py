"""From named cells, as CSV and JSON hold them, to entries: which column is the step, which the clock."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from watchtrain.common import metric_names
from watchtrain.model.table import Column, Indices
from watchtrain.runs.importers import cells
from watchtrain.runs.importers.entries import Entries, Remarks, check_names, merged

Sheet = dict[str, tuple[Indices, Sequence[object]]]  # by column: row numbers, and those rows' cells

# The likeliest first, as `_key` spells them.
_STEPS = (
    *("globalstep", "trainerglobalstep", "trainglobalstep", "step", "iteration", "iter", "steps"),
    *("iterations", "iters", "trainstep", "currentsteps", "numupdates", "update", "it"),
    *("timetotaltimesteps", "totaltimesteps", "timestep", "timesteps", "batchidx", "batch"),
)
_EPOCHS = ("epoch", "epochs")
_CLOCKS = ("walltime", "timestamp", "datetime", "time", "date", "createdat")
_SPLITS = ("split", "phase", "mode", "stage", "set")
_DATE = re.compile(r"\d/\d+/\d|[A-Za-z]{3}.*\d{4}")
_METRIC_NAMES = ("tag", "metric", "key", "name", "metricname")


@functools.lru_cache(maxsize=16_384)
def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _first(wanted: Iterable[str], columns: Iterable[str]) -> str | None:
    by_key = {_key(name): name for name in reversed(list(columns))}
    return next((by_key[key] for key in wanted if key in by_key), None)


def is_about_training(columns: Collection[str]) -> bool:
    """Tells a log from any other table."""
    return bool(_first((*_STEPS, *_EPOCHS), columns)) or any(
        metric_names.is_loss(name) or metric_names.is_score(name) for name in columns
    )


class Interpreter:
    """Reads one file's sheets. `title` names a lone `value` column, as in TensorBoard's CSV downloads."""

    def __init__(self, remarks: Remarks, title: str) -> None:
        self.style = cells.Style()
        self._remarks = remarks
        self._title = title
        self._step_column: str | None = None

    def entries(self, count: int, sheet: Sheet) -> Entries:
        steps = np.full(count, np.nan)
        times = np.full(count, np.nan)
        if clock := _first(_CLOCKS, sheet):
            times[sheet[clock][0]] = cells.seconds_since_1970(sheet[clock][1])
            if not np.isnan(times).all():
                del sheet[clock]
            elif _DATE.search(first := str(sheet[clock][1][0])[:40]):
                self._remarks.skip(f"the times under {clock!r}: write {first!r} as year-month-day")
        counter = _first(_STEPS, sheet)
        metrics = {
            name: column
            for name, (rows, texts) in sheet.items()
            if len((column := self._numbers(name, rows, texts, name == counter)).rows)
        }
        if self._step_column is None:
            self._step_column = _first((*_STEPS, *_EPOCHS), metrics)
            self._remarks.by_epoch = _key(self._step_column or "") in _EPOCHS
        if self._step_column in metrics:
            rows, values = metrics[self._step_column]
            steps[rows] = values
            if not self._remarks.by_epoch:
                del metrics[self._step_column]
        metrics = self._named_by_rows(count, sheet, metrics)
        check_names(metrics)
        filled = np.zeros(count, bool)
        for rows, _ in metrics.values():
            filled[rows] = True
        entries = Entries(steps, times, metrics)
        return entries if filled.all() else entries.select(filled)

    def _numbers(self, name: str, rows: Indices, texts: Sequence[object], whole: bool) -> Column:
        column, odd = cells.numbers(name, rows, texts, self.style._replace(whole=whole))
        for cell in odd:
            self._remarks.skip(f"{str(cell)[:40]!r} under {name!r}, which is no number")
        return column

    def _named_by_rows(self, count: int, sheet: Sheet, metrics: dict[str, Column]) -> dict[str, Column]:
        """Long forms: a `tag` column names each row's `value`, and a `split` column says whose it is."""
        value = _first(("value",), metrics)
        tag = _first(_METRIC_NAMES, sheet)
        if value and tag and tag not in metrics:
            column = metrics.pop(value)
            metrics |= _parted(column, _labels(count, *sheet[tag]))
        elif value and len(metrics) == 1:
            metrics = {self._title: metrics[value]}
        split = _first(_SPLITS, sheet)
        if split is None or split in metrics:
            return metrics
        labels = _labels(count, *sheet[split])
        parts: dict[str, list[Column]] = {}
        for name, column in metrics.items():
            shared = _key(name) in _EPOCHS or metric_names.meaning(name).split
            for label, part in ({"": column} if shared else _parted(column, labels)).items():
                held_out = metric_names.is_held_out(label)
                parts.setdefault(f"{label}_{name}" if held_out else name, []).append(part)
        return {name: merged(columns) for name, columns in parts.items()}


def _labels(count: int, rows: Indices, texts: Sequence[object]) -> list[str]:
    labels = np.full(count, "", object)
    labels[rows] = [str(text).strip() for text in texts]
    return list(labels.tolist())


def _parted(column: Column, labels: list[str]) -> dict[str, Column]:
    places: dict[str, list[int]] = {}
    for place, row in enumerate(column.rows.tolist()):
        places.setdefault(labels[row], []).append(place)
    check_names(places)
    return {label: Column(column.rows[chosen], column.values[chosen]) for label, chosen in places.items()}
