"""CSV, with any usual separator.

The header decides the separator. `csv.Sniffer` would look at the rows, where decimal commas mislead it.
"""

import csv
import io
import re
from collections.abc import Sequence
from itertools import filterfalse, takewhile

import numpy as np

from watchtrain.records import tables
from watchtrain.runs.importers import cells
from watchtrain.runs.importers.entries import NO_ENTRIES, Entries, Remarks, Unreadable, check_names, joined
from watchtrain.runs.importers.lines import LineParser
from watchtrain.runs.importers.sheets import Interpreter, Sheet, is_about_training

NOT_A_LOG = (
    "is no training log: watchtrain reads TensorBoard event files, trainer_state.json, JSON Lines, "
    "and UTF-8 CSV whose header names a step, an epoch or a loss"
)
_SEPARATORS = ",;\t| "
_SUMMARY_ROW = re.compile(r'"?(total|sum|mean|average)"?\s*[,;\t|]', re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+([,;\t]|$))")  # but no spreadsheet's error, such as #DIV/0!
_DECIMAL_COMMA = re.compile(r",(\d{1,2}|\d{4,})(?![\d,.])|(?<!\d)0,\d")

# The limits are judgements.
_MAX_LINES_BEFORE_HEADER = 50
# A longer cell is a title's sentence, even if it has the word "loss" in it.
_MAX_WORDS_IN_A_NAME = 6
# A quote that has stayed open for longer is a stray one, and no cell that is still being written.
_MAX_OPEN_QUOTE_BYTES = 4096
# A header that is written again shows by one of its first few names.
_NAMES_SOUGHT = 8
# A last line is taken for cut off if its last cell is clearly shorter than in so many lines before.
_LINES_COMPARED = 200


class CsvParser(LineParser):
    def __init__(self, remarks: Remarks, title: str) -> None:
        super().__init__(remarks)
        self._interpreter = Interpreter(remarks, title)
        self._separator = ""
        self._header: list[str] = []
        self._opening: list[str] = []  # the lines so far, while the header is sought
        self._shortest_last_cell = 0

    def _last_line_end(self, data: bytes) -> int:
        """A quoted cell may hold line ends."""
        end = super()._last_line_end(data)
        if (
            data.count(b'"', 0, end) % 2
            and 0 < end - (quote := data.rfind(b'"', 0, end)) < _MAX_OPEN_QUOTE_BYTES
        ):
            opens_cell = data[quote - 1 : quote] in (self._separator.encode(), b"\n")
            return data.rfind(b"\n", 0, quote) + 1 if opens_cell else end
        return end

    def _looks_whole(self, line: str) -> bool:
        if not self._header:
            return self._find_header([*self._opening, line]) is not None
        (row,) = self._rows(line, self._separator)
        last = row[-1].strip() if row else ""
        cut = last.endswith((".", "e", "e-", "e+", "-")) and last[:1] in "-0123456789"
        long_enough = len(last) >= self._shortest_last_cell - 1 and (last or not self._shortest_last_cell)
        return len(row) == len(self._header) and bool(long_enough) and not cut and not line.count('"') % 2

    def _parse(self, text: str) -> Entries:
        if not self._header:
            text = self._after_header(text)
        before, _, last = text.rstrip().rpartition("\n")
        if _SUMMARY_ROW.match(last):
            self._remarks.skip(f"the summary row {last[:40]!r}")
            text = before and before + "\n"
        if not text:
            return NO_ENTRIES
        if self._separator == ";":
            commas = self._interpreter.style.commas_seen or bool(_DECIMAL_COMMA.search(text))
            self._interpreter.style = cells.Style(decimal_comma=True, commas_seen=commas)
        if (columns := self._plain_columns(text)) is not None:
            return self._entries(columns)
        pieces = []
        rows = list[list[str]]()
        for row in self._rows(text, self._separator):
            if not any(row) or _COMMENT.match(row[0]) or not "".join(row).strip():
                continue
            if _is_header(row):  # a restarted job writes its header again, perhaps with other columns
                pieces.append(self._entries(list(zip(*rows, strict=True))))
                self._header = _names(row)
                rows = []
            elif len(row) == len(self._header):
                rows.append(row)
            elif fitted := self._fitted(row):
                rows.append(fitted)
        return joined([*pieces, self._entries(list(zip(*rows, strict=True)))])

    def _after_header(self, text: str) -> str:
        filled = [line for line in self._opening + text.split("\n")[:-1] if line.strip(" \t,;")]
        comments = list(takewhile(_COMMENT.match, filled))
        # NumPy's savetxt writes the header as a comment.
        lines = [line.lstrip("# ") for line in comments[-1:] if line.strip("# ")]
        lines += filterfalse(_COMMENT.match, filled)
        if (found := self._find_header(lines)) is None:
            if len(lines) > _MAX_LINES_BEFORE_HEADER:
                raise Unreadable(NOT_A_LOG)
            self._opening = lines
            row = re.split("[,;\t|]", "".join(lines[-1:]))
            self._remarks.only_header = len(row) > 1 and _is_header(row)
            return ""
        index, self._separator, self._header = found
        return "\n".join(lines[index + 1 :]) + "\n"

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]] | None:
        """The first line of names with numbers under it. A title may stand above, and units between."""
        for index, line in enumerate(lines[:_MAX_LINES_BEFORE_HEADER]):
            splits = {separator: self._rows(line, separator)[0] for separator in _SEPARATORS}
            separator = max(_SEPARATORS[:-1], key=lambda separator: len(splits[separator]))
            for candidate in (separator,) if len(splits[separator]) > 1 else (",", " "):
                below = [self._rows(other, candidate)[0] for other in lines[index + 1 : index + 3]]
                header = splits[candidate]
                fits = any(
                    _is_data(row) and abs(len(row) - len(header)) <= (len(header) > 1) for row in below
                )
                if _is_header(header) and fits and not _is_header(below[0]):
                    return index, candidate, _names(header)
        return None

    def _plain_columns(self, text: str) -> list[Sequence[str]] | None:
        """Several times quicker than the csv module, where no line needs a closer look."""
        separator = self._separator
        width = len(self._header)
        if (
            separator == " "
            or '"' in text
            or "#" in text
            or any(name in text for name in self._header[:_NAMES_SOUGHT] if name)
        ):
            return None
        flat = text.replace("\n", f"{separator}\n{separator}").split(separator)[:-1]
        count = text.count("\n")
        if len(flat) != count * (width + 1) or flat[width :: width + 1].count("\n") != count:
            return None
        return [flat[index :: width + 1] for index in range(width)]

    def _fitted(self, row: list[str]) -> list[str] | None:
        """Writers add or drop empty cells at the end. A line torn by a crash can look like the latter."""
        width = len(self._header)
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        if 1 < len(row) < width and self._separator != " " and _is_data(row):
            return row + [""] * (width - len(row))
        self._remarks.skip(f"the line {self._separator.join(row)[:60]!r}, which does not fit the header")
        return None

    def _entries(self, columns: list[Sequence[str]]) -> Entries:
        if not columns:
            return NO_ENTRIES
        self._shortest_last_cell = min(len(cell.strip()) for cell in columns[-1][-_LINES_COMPARED:])
        rows = np.arange(len(columns[0]))
        sheet: Sheet = {
            name: (rows, column) for name, column in zip(self._header, columns, strict=True) if name
        }
        return self._interpreter.entries(len(rows), sheet)

    @staticmethod
    def _rows(text: str, separator: str) -> list[list[str]]:
        if separator == " ":
            return [line.split() for line in text.removesuffix("\n").split("\n")]
        try:
            return list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise Unreadable(f"cannot be read as CSV: {error}") from None


def _is_data(row: list[str]) -> bool:
    return any(map(cells.is_number, row))


def _is_header(row: list[str]) -> bool:
    return (
        not any(cell[:1].isdigit() and cells.is_number(cell) for cell in row)
        and not _is_data(row)
        and is_about_training([cell for cell in row if len(cell.split()) <= _MAX_WORDS_IN_A_NAME])
    )


def _names(header: list[str]) -> list[str]:
    """A name that is there twice gets a number. An unnamed column is pandas's index, or a stray separator."""
    counts: dict[str, int] = {}
    found = []
    for cell in header:
        name = cell.strip().lstrip("\ufeff")
        counts[name] = counts.get(name, 0) + 1
        found.append(f"{name} ({counts[name]})" if name and counts[name] > 1 else name)
    check_names(found[len(tables.STEP_COLUMNS) :])  # a step and its times do not count as metrics
    return found
