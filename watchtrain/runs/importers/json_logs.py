"""JSON Lines, and whole JSON documents such as Hugging Face's trainer_state.json."""

import contextlib
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from watchtrain.records import tables
from watchtrain.runs.importers.delimited import NOT_A_LOG
from watchtrain.runs.importers.entries import (
    MAX_DOCUMENT_BYTES,
    MAX_DOCUMENT_VALUES,
    MAX_NESTING,
    NO_ENTRIES,
    Entries,
    Remarks,
    Unreadable,
    decoded,
    joined,
)
from watchtrain.runs.importers.lines import LineParser
from watchtrain.runs.importers.numbering import MAX_STEP
from watchtrain.runs.importers.sheets import Interpreter, Sheet, is_about_training

_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING} levels"
# Judgements. Entries become columns a batch at a time, to bound the memory.
_OBJECTS_AT_ONCE = 20_000
# A log may begin with lines of settings, but a file with more of them than this is no log.
_MAX_LINES_BEFORE_METRICS = 100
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
    """A list of entries, one under `log_history`, or Keras's list for each metric."""

    def __init__(self, remarks: Remarks, title: str) -> None:
        self._remarks = remarks
        self._interpreter = Interpreter(remarks, title)
        self._data = bytearray()

    def feed(self, data: bytes) -> Entries:
        self._data += data
        if len(self._data) > MAX_DOCUMENT_BYTES:
            raise Unreadable(f"is over the limit of {MAX_DOCUMENT_BYTES:,} bytes for a JSON document")
        return NO_ENTRIES

    def pause(self) -> Entries:
        if self._data.count(b",") > MAX_DOCUMENT_VALUES:
            raise Unreadable(f"is over the limit of {MAX_DOCUMENT_VALUES:,} values for a JSON document")
        text = decoded(self._data)
        self._data.clear()
        document = _parsed(text)
        self._remarks.cut_short = document is None and bool(text.strip())
        if document is None:
            return NO_ENTRIES
        history = _history(document)
        if history is None:
            raise Unreadable(NOT_A_LOG)
        total = document.get("max_steps") if isinstance(document, dict) else None
        if type(total) is int and 0 < total < MAX_STEP:
            self._remarks.total_steps = total
            self._remarks.finished = document.get("global_step") == total
        return self._entries(history)

    def _entries(self, history: Iterator[Any]) -> Entries:
        pieces: list[Entries] = []
        while items := list(islice(history, _OBJECTS_AT_ONCE)):
            objects = [item for item in items if type(item) is dict and item]
            sheet = _sheet(objects)
            if not pieces and not is_about_training(sheet):
                raise Unreadable(NOT_A_LOG)
            pieces.append(self._interpreter.entries(len(objects), sheet))
        return joined(pieces)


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
            numbers = numbers[order]
            cells = list(map(cells.__getitem__, order.tolist()))
        if dict in set(map(type, cells)):
            inner = _sheet([cell if type(cell) is dict else {} for cell in cells], depth + 1)
            sheet |= {f"{key}/{name}": (numbers[places], found) for name, (places, found) in inner.items()}
            cells = [None if type(cell) is dict else cell for cell in cells]
        sheet[key.strip()] = numbers, cells
        if len(sheet) > 2 * tables.MAX_METRICS:
            raise Unreadable(f"has more than {tables.MAX_METRICS:,} metrics, which is the limit")
    return sheet
