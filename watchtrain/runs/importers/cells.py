"""Numbers and dates as programs, people and spreadsheets spell them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from watchtrain.model.table import Column, Indices
from watchtrain.records.rows import Floats
from watchtrain.runs.importers.entries import Unreadable

_MISSING = frozenset(("", "-", "--", "–", "—", "na", "n/a", "#n/a", "none", "null", "?"))
# What an f-string or a spreadsheet puts around a number.
_WRAPPED = re.compile(r"""(?:tensor|array|np\.float\d+)\(\[?([^,\])]+).*|\[([^,]*)\]|="(.*)"|'(.*)|(.*)%""")
_GROUPING_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")
_COMMA_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_POINT_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,[\d,.]+([eE][-+]?\d+)?")
_DOTTED_DATE = re.compile(r"^(\d\d)\.(\d\d)\.(\d{4})")
# Judgements: so many cells tell a column of text from one of numbers, and a longer cell wraps no number.
_SAMPLED_CELLS = 100
_MAX_WRAPPED_LENGTH = 200
# In seconds since 1970, these are the years 1973 and 5138. A larger time is in milliseconds, and a smaller
# one is a duration.
_MIN_TIME = 1e8
MAX_TIME = 1e11


class Style(NamedTuple):
    """What is known of a column from outside it."""

    whole: bool = False  # it counts something
    decimal_comma: bool = False  # the file's separator suggests one
    commas_seen: bool = False  # and some column has one

    @property
    def no_decimal_point(self) -> bool:
        return self.whole or self.commas_seen


def is_number(cell: str) -> bool:
    text = _bare(cell)
    return _float(text) is not None or bool(_COMMA_NUMBER.fullmatch(text))


def numbers(name: str, rows: Indices, cells: Sequence[object], style: Style) -> tuple[Column, list[object]]:
    """The cells that are numbers, and those that should be and are not. A column of text gives neither."""
    if not (style.decimal_comma and style.no_decimal_point):
        # Most columns hold plain numbers throughout, and most others are plain but for empty cells.
        if (plain := _plain(cells)) is not None:
            return Column(rows, plain), []
        filled = [cell != "" and cell is not None for cell in cells]
        rows = rows[np.array(filled, bool)]
        cells = list(compress(cells, filled))
        if (plain := _plain(cells)) is not None:
            return Column(rows, plain), []
    if _is_text(cells):
        return Column(rows[:0], np.empty(0)), []
    texts = _with_decimal_points(name, [_bare(str(cell)) for cell in cells], style)
    values = list(map(_float, texts))
    known = [value is not None for value in values]
    odd = [
        cell
        for cell, text, value in zip(cells, texts, values, strict=True)
        if value is None and text.lower() not in _MISSING
    ]
    return Column(rows[np.array(known, bool)], np.array(list(compress(values, known)), float)), odd


def seconds_since_1970(cells: Sequence[object]) -> Floats:
    """From seconds, milliseconds, or dates whose order is certain; NaN for anything else."""
    values = _plain(cells)
    if values is None:
        values = np.array([_moment(str(cell).strip()) for cell in cells])
    values = np.where(values > MAX_TIME, values / 1000, values)
    return np.where((values > _MIN_TIME) & (values < MAX_TIME), values, np.nan)


def _plain(cells: Sequence[Any]) -> Floats | None:
    """None unless `float` reads every cell."""
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except (ValueError, TypeError, OverflowError):
        return None


def _moment(text: str) -> float:
    if (number := _float(text)) is not None:
        return number
    text = _DOTTED_DATE.sub(r"\3-\2-\1", text).replace("/", "-").replace("Z", "+00:00").replace(",", ".")
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return math.nan


def _is_text(cells: Sequence[object]) -> bool:
    sample = [str(cell) for cell in cells[:: len(cells) // _SAMPLED_CELLS + 1]]
    filled = [cell for cell in sample if cell.strip().lower() not in _MISSING]
    return 2 * sum(map(is_number, filled)) < len(filled)


def _bare(cell: str) -> str:
    text = cell.strip().replace("−", "-")
    if wrapped := len(text) < _MAX_WRAPPED_LENGTH and _WRAPPED.fullmatch(text):
        text = wrapped[wrapped.lastindex or 0].strip()
    return _GROUPING_SPACE.sub("", text)


def _float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _with_decimal_points(name: str, texts: list[str], style: Style) -> list[str]:
    """A comma means the same throughout a column, so one plain case decides for the doubtful ones."""
    commas = [text for text in texts if _COMMA_NUMBER.fullmatch(text)]
    points = [text for text in texts if "." in text]
    grouped = style.decimal_comma and style.no_decimal_point and all(map(_POINT_GROUPS.fullmatch, points))
    if grouped and not commas:
        # 1.000, 2.000, 3.000 alone may be whole numbers with three decimals.
        doubtful = not style.commas_seen and all(text.endswith(".000") for text in texts)
        return texts if doubtful else [text.replace(".", "") for text in texts]
    if not commas:
        return texts
    if not all(map(_COMMA_GROUPS.fullmatch, commas)):
        is_decimal = True
    elif points or style.whole or any(text.count(",") > 1 for text in commas):
        is_decimal = False
    elif style.decimal_comma:
        is_decimal = True
    else:
        raise Unreadable(
            f"has {commas[0]!r} under {name!r}, where the comma may mark decimals or thousands: "
            "save it with decimal points and without thousands separators"
        )
    if not is_decimal:
        return [text.replace(",", "") for text in texts]
    return [
        (text.replace(".", "") if _POINT_GROUPS.fullmatch(text) else text).replace(",", ".") for text in texts
    ]
