"""A row for each step, as CSV or JSON Lines.

`csv` and `json` write the names, which need quoting. The numbers do not, and are written in bulk by
msgspec: a million rows take 1.8 s that way, and took 9.5 s with `csv.writer`, which also has to visit
every empty cell of a run whose metrics are logged only now and then.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from watchtrain.common import formatting, metric_names
from watchtrain.model.history import Curve
from watchtrain.model.rank import Rank
from watchtrain.model.table import Column, Indices
from watchtrain.records import tables
from watchtrain.records.rows import Floats
from watchtrain.report.layout import json_number

_DURATIONS = ("step_seconds", "wait_seconds")
_FIXED = ("step", "time", *_DURATIONS)
# Durations are stored as float32, which holds this many digits. Further ones would be noise.
_DURATION_DIGITS = 7
_MAX_DECIMALS = 15
# Rows are written in batches, to bound the memory. The sizes are judgements. A batch also costs something
# for each column, so a wide table gets larger ones, and an empty CSV cell counts as a share of a full one.
_CELLS_AT_ONCE = 2**16
_MIN_CELLS_A_COLUMN = 128
_EMPTY_CELL_COST = 1 / 64
# A spreadsheet would run a name that starts like a formula. One that expects semicolons starts a cell there.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")

_Texts = NDArray[np.object_]


class _StepTable(NamedTuple):
    fixed: dict[str, Floats]  # `tables.STEP_COLUMNS`, with a value for every row; NaN is unknown
    metrics: dict[str, Column]


def export_columns(ranks: list[Rank]) -> list[tuple[str, Column]]:
    """The first rank's steps, in the order they were made, with the metrics that only the others logged."""
    fixed, metrics = _with_other_ranks(_own_table(ranks[0]), ranks[0], ranks[1:])
    every_row = np.arange(len(fixed["step"]))
    if not ranks[0].host.opening.timed:
        fixed["time"] = np.broadcast_to(np.nan, len(every_row))
    loss = metric_names.main_loss(metrics) if ranks[0].host.is_log else "loss"
    return [
        *((name, Column(every_row, fixed[name])) for name in _FIXED),
        ("loss", metrics.get(loss or "loss", Column(every_row[:0], np.empty(0)))),
        *((name, metrics[name]) for name in sorted(metrics) if name != "loss"),
    ]


def _own_table(rank: Rank) -> _StepTable:
    history = rank.history
    times = history.steps.time
    every_row = np.arange(len(times))

    def column(curve: Curve) -> Column:
        if len(curve.times):
            first, last = times.searchsorted(curve.times[[0, -1]])
            if last - first + 1 == len(curve.times):  # a value for every step needs no search
                return Column(every_row[first : last + 1], curve.values)
        return Column(times.searchsorted(curve.times), curve.values)

    fixed = {name: history.steps[name] for name in tables.STEP_COLUMNS}
    return _StepTable(fixed, {name: column(history.curve(name)) for name in history.metrics})


def _with_other_ranks(own: _StepTable, rank: Rank, others: list[Rank]) -> _StepTable:
    """Hosts' clocks differ, so other ranks' values find their row by step. Those that find none get one."""
    holders = {
        name: other for other in reversed(others) for name in other.history.metrics if name not in own.metrics
    }
    if not holders:
        return own
    curves = {name: holder.history.curve(name) for name, holder in holders.items()}
    numbers = np.unique(np.concatenate([own.fixed["step"], *(curve.steps for curve in curves.values())]))

    def keys_of(holder: Rank, times: Floats, steps: Floats) -> Indices:
        """A step's number comes again after a resume, so keys rise by the resumes so far, then by step."""
        has_same_resumes = len(holder.history.resumes) == len(rank.history.resumes)
        resumes = np.array([time for time, _ in (holder if has_same_resumes else rank).history.resumes])
        return resumes.searchsorted(times, "right") * len(numbers) + numbers.searchsorted(steps)

    own_keys = keys_of(rank, own.fixed["time"], own.fixed["step"])
    keys = {name: keys_of(holders[name], curve.times, curve.steps) for name, curve in curves.items()}
    added = np.setdiff1d(np.concatenate(list(keys.values())), own_keys)
    # Values logged before a resumed run's first step have step 0; they stay where they are.
    own_keys = np.maximum.accumulate(own_keys)
    gaps = own_keys.searchsorted(added)
    fixed = {
        name: np.insert(values, gaps, numbers[added % len(numbers)] if name == "step" else np.nan)
        for name, values in own.fixed.items()
    }
    metrics = {
        name: Column(rows + gaps.searchsorted(rows, "right") if len(gaps) else rows, values)
        for name, (rows, values) in own.metrics.items()
    }
    all_keys = np.insert(own_keys, gaps, added)
    for name, curve in curves.items():
        rows = (all_keys.searchsorted(keys[name], "right") - 1).clip(0)
        # Of several values for one row, the last stands.
        rows, last = np.unique(rows[::-1], return_index=True)
        metrics[name] = Column(rows, curve.values[::-1][last])
    return _StepTable(fixed, metrics)


def _headings(columns: list[tuple[str, Column]], spell: Callable[[str], str]) -> list[str]:
    """A metric whose name is taken, such as `time`, becomes `metric/time`."""
    wanted = [spell(name) for name, _ in columns]
    taken = set(wanted)
    headings = dict[str, None]()
    for heading in wanted:
        if heading in headings:
            while heading in taken:
                heading = f"metric/{heading}"
            taken.add(heading)
        headings[heading] = None
    return list(headings)


def as_csv(columns: list[tuple[str, Column]]) -> Iterator[bytes]:
    header = io.StringIO()
    inert = _headings(columns, lambda name: _FORMULA_START.sub(r"\1'", formatting.printable(name)))
    csv.writer(header, lineterminator="\n").writerow(inert)
    yield header.getvalue().encode()
    width = len(columns)
    commas = np.array([b"," * count for count in range(width)], object)
    row_ends = commas[::-1] + np.array(b"\n", object)
    for numbers, texts in _cells(columns, width * _EMPTY_CELL_COST, unknown="", spell=str):
        # A cell is followed by a comma for each column up to the next cell's, or up to the row's end.
        following = np.append(numbers[1:], 0)
        yield _interleaved(texts, np.where(following, commas[following - numbers], row_ends[numbers]))


def as_json_lines(columns: list[tuple[str, Column]]) -> Iterator[bytes]:
    keys = [json.dumps(heading).encode() for heading in _headings(columns, str)]
    opening = b"{%s:" % keys[0]
    # What comes before a cell of each column. The first column's ends the row before.
    prefixes = np.array([b"}\n" + opening, *(b",%s:" % key for key in keys[1:])], object)
    for numbers, texts in _cells(columns, 0, unknown="null", spell=json.dumps):
        endings = prefixes[np.append(numbers[1:], 0)]
        endings[-1] = b"}\n"
        yield opening + _interleaved(texts, endings)


def _cells(
    columns: list[tuple[str, Column]], row_cost: float, unknown: str, spell: Callable[[object], str]
) -> Iterator[tuple[Indices, _Texts]]:
    """The column number and text of each cell that holds something, row by row, a batch at a time.

    `unknown` stands for a time that was not measured, and `spell` writes the words for NaN and infinity.
    """
    edges = _batch_edges([column for _, column in columns], row_cost)
    bounds = [column.rows.searchsorted(edges).tolist() for _, column in columns]
    for starts, stops in pairwise(zip(*bounds, strict=True)):
        spans = list(zip((column for _, column in columns), map(slice, starts, stops), strict=True))
        numbers = np.repeat(np.arange(len(columns)), np.subtract(stops, starts))
        values = np.concatenate([column.values[span] for column, span in spans])
        is_duration = np.isin(numbers, [_FIXED.index(name) for name in _DURATIONS])
        values[is_duration] = _rounded(values[is_duration])
        steps, others = np.split(values, [stops[0] - starts[0]])
        texts = _as_texts([*map(int, steps.tolist()), *others.tolist()])
        texts[values == math.inf] = spell(json_number(math.inf)).encode()
        texts[values == -math.inf] = spell(json_number(-math.inf)).encode()
        texts[np.isnan(values)] = spell(json_number(math.nan)).encode()
        texts[np.isnan(values) & (numbers < len(_FIXED))] = unknown.encode()
        by_row = np.concatenate([column.rows[span] for column, span in spans]).argsort(kind="stable")
        yield numbers[by_row], texts[by_row]


def _batch_edges(columns: list[Column], row_cost: float) -> Indices:
    """The row at which each batch starts, and the number of rows."""
    costs = np.full(len(columns[0].rows), row_cost, np.float32)
    for rows, _ in columns:
        costs[rows] += 1
    totals = costs.cumsum(dtype=float)
    size = max(_CELLS_AT_ONCE, _MIN_CELLS_A_COLUMN * len(columns))
    return np.append(totals.searchsorted(np.arange(0, totals.max(initial=0), size)), len(totals))


def _rounded(seconds: Floats) -> Floats:
    with np.errstate(all="ignore"):
        scale = 10 ** (_DURATION_DIGITS - 1 - np.floor(np.log10(seconds))).clip(0, _MAX_DECIMALS)
        return np.where(np.isfinite(scale), np.round(seconds * scale) / scale, seconds)


def _as_texts(numbers: Sequence[float]) -> _Texts:
    """The shortest text for each that reads back as the same number."""
    return np.fromiter(msgspec.json.encode(numbers)[1:-1].split(b","), object, len(numbers))


def _interleaved(texts: _Texts, endings: _Texts) -> bytes:
    return b"".join(np.stack([texts, endings], axis=1).ravel().tolist())
