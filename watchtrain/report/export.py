"""A row for each step, as CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from watchtrain.common import formatting, metric_names
from watchtrain.model.rank import Rank
from watchtrain.model.table import Column, Indices
from watchtrain.records.rows import Floats
from watchtrain.report.grid import grid

_FIXED = ("step", "time", "step_seconds", "wait_seconds")
_CELLS_AT_ONCE = 2**16
# An empty CSV cell costs about this share of a full one.
_EMPTY_CELL_COST = 1 / 64
# Spreadsheets that expect semicolons begin a new cell after one.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")

_Texts = NDArray[np.object_]


def export_columns(ranks: list[Rank]) -> list[tuple[str, Column]]:
    """The first rank's steps, with the metrics that only the others logged."""
    fixed, metrics = grid(ranks[0], ranks[1:])
    every_row = np.arange(len(fixed["step"]))
    if not ranks[0].host.opening.timed:
        fixed["time"] = np.broadcast_to(np.nan, len(every_row))
    loss = metric_names.main_loss(metrics) if ranks[0].host.is_log else "loss"
    return [
        *((name, Column(every_row, fixed[name])) for name in _FIXED),
        ("loss", metrics.get(loss or "loss", Column(every_row[:0], np.empty(0)))),
        *((name, metrics[name]) for name in sorted(metrics) if name != "loss"),
    ]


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
    # What follows a cell, by the distance to the next one; the second half ends the row.
    width = len(columns)
    endings = np.array([b"," * gap + end for end in (b"", b"\n") for gap in range(width)], object)
    for numbers, texts in _cells(columns, width * _EMPTY_CELL_COST, b"", b"%s"):
        following = np.append(numbers[1:], 0)
        yield _interleaved(texts, endings[np.where(following, following, 2 * width - 1) - numbers])


def as_json_lines(columns: list[tuple[str, Column]]) -> Iterator[bytes]:
    keys = [json.dumps(heading).encode() for heading in _headings(columns, str)]
    opening = b"{%s:" % keys[0]
    endings = np.array([b"}\n" + opening, *(b",%s:" % key for key in keys[1:])], object)
    for numbers, texts in _cells(columns, 0, b"null", b'"%s"'):
        after = endings[np.append(numbers[1:], 0)]
        after[-1] = b"}\n"
        yield opening
        yield _interleaved(texts, after)


def _cells(
    columns: list[tuple[str, Column]], row_cost: float, unknown: bytes, non_finite: bytes
) -> Iterator[tuple[Indices, list[bytes]]]:
    """The column number and text of each cell that holds something, for some whole rows at a time."""
    edges = _batch_edges([column for _, column in columns], row_cost)
    bounds = [column.rows.searchsorted(edges).tolist() for _, column in columns]
    for starts, stops in pairwise(zip(*bounds, strict=True)):
        spans = list(zip((column for _, column in columns), map(slice, starts, stops), strict=True))
        parts = [column.values[span] for column, span in spans]
        parts[2:4] = map(_to_seven_digits, parts[2:4])
        order = np.concatenate([column.rows[span] for column, span in spans]).argsort(kind="stable")
        numbers = np.repeat(np.arange(len(columns)), np.subtract(stops, starts))[order]
        values = np.concatenate(parts)[order]
        cells = values.astype(object)
        cells[numbers == 0] = list(map(int, parts[0].tolist()))
        if not np.isfinite(values).all():
            for spelling, chosen in (
                (non_finite % b"Infinity", values == np.inf),
                (non_finite % b"-Infinity", values == -np.inf),
                (non_finite % b"NaN", np.isnan(values)),
                (unknown, np.isnan(values) & (numbers < len(_FIXED))),
            ):
                cells[chosen] = _boxed(msgspec.Raw(spelling))
        yield numbers, msgspec.json.encode(cells.tolist())[1:-1].split(b",")


def _batch_edges(columns: list[Column], row_cost: float) -> Indices:
    costs = np.full(len(columns[0].rows), row_cost, np.float32)
    for rows, _ in columns:
        costs[slice(None) if len(rows) == len(costs) else rows] += 1
    totals = costs.cumsum(dtype=float)
    # A batch also costs something for each column, so a wide grid gets larger ones.
    size = max(_CELLS_AT_ONCE, 128 * len(columns))
    return np.append(totals.searchsorted(np.arange(0, totals[-1] if len(totals) else 0, size)), len(totals))


def _to_seven_digits(seconds: Floats) -> Floats:
    """Durations are stored to that precision, and further digits would be noise."""
    with np.errstate(all="ignore"):
        scale = 10 ** (6 - np.floor(np.log10(seconds))).clip(0, 15)
        return np.where(np.isfinite(scale), np.round(seconds * scale) / scale, seconds)


def _boxed(item: object) -> _Texts:
    """Keeps NumPy from reading a buffer as an array."""
    box = np.empty(1, object)
    box[0] = item
    return box


def _interleaved(texts: list[bytes], endings: _Texts) -> bytes:
    pieces = [b""] * (2 * len(texts))
    pieces[::2] = texts
    pieces[1::2] = endings.tolist()
    return b"".join(pieces)
