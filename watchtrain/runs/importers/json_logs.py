"""JSON Lines, and whole JSON documents such as Hugging Face's trainer_state.json."""

import contextlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from watchtrain.records import tables
from watchtrain.runs.importers.delimited import NOT_A_LOG
from watchtrain.runs.importers.entries import (
    MAX_DOCUMENT_BYTES,
    MAX_LINE_BYTES,
    MAX_NESTING,
    MAX_UNLISTED_BYTES,
    NO_ENTRIES,
    Entries,
    Remarks,
    Unreadable,
    decoded,
    joined,
)
from watchtrain.runs.importers.lines import LineParser
from watchtrain.runs.importers.sheets import Interpreter, Sheet, is_about_training

_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING} levels"
_OBJECTS_AT_ONCE = 20_000
_MAX_LINES_BEFORE_METRICS = 100
_LIST_OPENING = re.compile(rb'\A(\xef\xbb\xbf)?\s*\[|"log_history"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_CUT_BYTES, _MAX_CUTS = 2**18, 4
_decoder = msgspec.json.Decoder()


def is_json_lines(head: bytes) -> bool:
    """Whether the first line is one entry, and not the start of a document."""
    head = head.replace(b"\r", b"\n")
    first = head.partition(b"\n")[0]
    item = _parsed(decoded(first))
    if isinstance(item, dict):
        return _history(item) is None or b"\n{" in head
    return first.startswith(b'{"') and b"\n{" in head and not first.rstrip().endswith(b"[")


class JsonLinesParser(LineParser):
    def __init__(self, remarks: Remarks, title: str) -> None:
        super().__init__(remarks)
        self._interpreter = Interpreter(remarks, title)
        self._lines_without_metrics = 0
        self._recognized = False

    def _looks_whole(self, line: str) -> bool:
        return isinstance(_parsed(line), dict)

    def _parse(self, text: str) -> Entries:
        try:
            items = _decoder.decode_lines(text)
        except (ValueError, RecursionError, msgspec.DecodeError):
            items = list(self._line_by_line(text))
        objects = [item for item in items if type(item) is dict]
        sheet = _sheet(objects)
        self._recognized = self._recognized or is_about_training(sheet)
        if self._recognized:
            return self._interpreter.entries(len(objects), sheet)
        self._lines_without_metrics += len(items)
        if self._lines_without_metrics > _MAX_LINES_BEFORE_METRICS:
            raise Unreadable(NOT_A_LOG)
        return NO_ENTRIES

    def _line_by_line(self, text: str) -> Iterator[object]:
        for line in filter(str.strip, text.split("\n")):
            item = _parsed(line.rstrip(", "))
            if item is None:
                self._remarks.skip(f"the line {line[:60]!r}, which is not JSON")
                # A restarted job goes on in the line that the crash tore.
                item = _parsed(line[line.rfind('{"') :]) if line.count("}") == 1 else None
            yield item


class DocumentParser:
    """A list of entries, one under `log_history`, or Keras's list for each metric.

    Decoded JSON can take thirty times its size. So entries are cut out of their list as they arrive, and
    only the document that is left is decoded whole.
    """

    def __init__(self, remarks: Remarks, title: str) -> None:
        self._remarks = remarks
        self._interpreter = Interpreter(remarks, title)
        self._data = bytearray()
        self._bytes_fed = 0
        self._pieces: list[Entries] = []  # held back until the document proves whole

    def feed(self, data: bytes) -> Entries:
        self._data += data
        self._bytes_fed += len(data)
        if self._bytes_fed > MAX_DOCUMENT_BYTES:
            raise Unreadable(f"is over the limit of {MAX_DOCUMENT_BYTES:,} bytes for a JSON document")
        if len(self._data) > MAX_LINE_BYTES:
            self._cut_out_entries()
        if len(self._data) > MAX_UNLISTED_BYTES:
            raise Unreadable(
                f"has over {MAX_UNLISTED_BYTES:,} bytes that are not a valid JSON list of log entries, "
                "which is the limit"
            )
        return NO_ENTRIES

    def pause(self) -> Entries:
        document = _parsed(decoded(self._data))
        self._remarks.cut_short = document is None and bool(self._data.strip())
        pieces, self._data = self._pieces, bytearray()
        if document is not None:
            history = _history(document)
            if history is None:
                raise Unreadable(NOT_A_LOG)
            self._take(history)
        self._pieces = []
        if (
            isinstance(document, dict)
            and type(total := document.get("max_steps")) is int
            and 0 < total < 2**53
        ):
            self._remarks.total_steps = total
            self._remarks.finished = document.get("global_step") == total
        return NO_ENTRIES if document is None else joined(pieces)

    def _cut_out_entries(self) -> None:
        data = self._data
        if opening := _LIST_OPENING.search(data):
            start = opening.end()
            # A cut inside an entry, or after the list's end, leaves no valid list: try the one before.
            gaps = [gap.span() for gap in _BETWEEN_OBJECTS.finditer(data, max(start, len(data) - _CUT_BYTES))]
            for end, following in reversed(gaps[-_MAX_CUTS:]):
                items = _parsed(f"[{decoded(data[start : end + 1])}]")
                if items is not None:
                    del data[start : following - 1]
                    self._take(iter(items))
                    return

    def _take(self, history: Iterator[Any]) -> None:
        while items := list(islice(history, _OBJECTS_AT_ONCE)):
            objects = [item for item in items if type(item) is dict and item]
            sheet = _sheet(objects)
            if not self._pieces and not is_about_training(sheet):
                raise Unreadable(NOT_A_LOG)
            self._pieces.append(self._interpreter.entries(len(objects), sheet))


def _parsed(text: str) -> Any:
    """None if it is not JSON."""
    try:
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            return _decoder.decode(text)
        return json.loads(text)  # which also takes the NaN and Infinity that Python writes
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except ValueError:
        return None


def _history(document: object) -> Iterator[Any] | None:
    if isinstance(document, dict):
        if "log_history" not in document:
            curves = {name: values for name, values in document.items() if isinstance(values, list)}
            if len({len(values) for values in curves.values()}) != 1 or not is_about_training(curves):
                return None
            return (dict(zip(curves, row, strict=True)) for row in zip(*curves.values(), strict=True))
        document = document["log_history"]
    return iter(document) if isinstance(document, list) else None


def _sheet(objects: list[dict[str, Any]], depth: int = 1) -> Sheet:
    """Nested objects' names are joined by slashes."""
    if depth > MAX_NESTING:
        raise Unreadable(_TOO_DEEP)
    shapes: dict[tuple[str, ...], list[int]] = {}
    for row, keys in enumerate(map(tuple, objects)):
        shapes.setdefault(keys, []).append(row)
    columns: dict[str, tuple[list[int], list[Any]]] = {}
    for keys, alike in shapes.items():
        for key in keys:
            rows, cells = columns.setdefault(key, ([], []))
            rows += alike
            cells += [objects[row][key] for row in alike]
    sheet: Sheet = {}
    for key, (rows, cells) in columns.items():
        numbers = np.array(rows, np.intp)
        if len(shapes) > 1:
            order = numbers.argsort(kind="stable")
            numbers, cells = numbers[order], list(map(cells.__getitem__, order.tolist()))
        if dict in set(map(type, cells)):
            inner = _sheet([cell if type(cell) is dict else {} for cell in cells], depth + 1)
            sheet |= {f"{key}/{name}": (numbers[places], found) for name, (places, found) in inner.items()}
            cells = [None if type(cell) is dict else cell for cell in cells]
        sheet[key.strip()] = numbers, cells
        if len(sheet) > 2 * tables.MAX_METRICS:
            raise Unreadable(f"has more than {tables.MAX_METRICS:,} metrics, which is the limit")
    return sheet
