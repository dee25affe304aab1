"""Follows one file, which may grow, be written anew, or be replaced by another."""

import codecs
import os
import re
import stat

import numpy as np
from numpy.typing import NDArray

from watchtrain.runs.feed import RunError
from watchtrain.runs.importers.delimited import NOT_A_LOG, CsvParser
from watchtrain.runs.importers.entries import (
    MAX_LINE_BYTES,
    MAX_VALUES,
    NO_ENTRIES,
    Entries,
    Parser,
    Remarks,
    Unreadable,
    joined,
)
from watchtrain.runs.importers.events import EventParser, is_event_file
from watchtrain.runs.importers.json_logs import DocumentParser, JsonLinesParser, is_json_lines

TENSORBOARD = "TensorBoard"
# A file was written anew if its first bytes, or the last ones read, have changed.
_LANDMARK_BYTES = 256
# A byte-order mark, blank lines and comments, which may come before what tells the format.
_PREAMBLE = re.compile(rb"(\xef\xbb\xbf)?\s*((#|//)[^\r\n]*[\r\n]\s*)*")

_Fingerprints = NDArray[np.uint64]


class GrowingLog:
    def __init__(self, path: str) -> None:
        self.path = path
        self.kind = ""  # known once the file has a beginning
        self.modified = 0.0
        self.remarks = Remarks()
        self._parser: Parser | None = None
        self._utf16: codecs.IncrementalDecoder | None = None
        self._offset = 0
        self._values = 0
        self._stamp: tuple[int, int, int] | None = None
        self._first_bytes = b""
        self._last_bytes = b""
        self._prints: list[_Fingerprints] = []  # of all entries that the file now holds
        self._repeats: _Fingerprints = np.empty(0, np.uint64)  # of those given before it was written anew

    def read(self) -> Entries:
        """The entries that are new. Raises RunError, and FileNotFoundError while there is no file."""
        try:
            # Opening makes NFS show another host's writes. Without O_NONBLOCK, a named pipe would hang it.
            with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise Unreadable("is not a regular file")
                stamp = status.st_ino, status.st_size, status.st_mtime_ns
                if stamp == self._stamp:
                    return NO_ENTRIES
                self._stamp = stamp
                self.modified = status.st_mtime
                return self._unseen(self._parsed(file.fileno(), status.st_size))
        except Unreadable as error:
            raise RunError(f"{self.path} {error}") from None
        except FileNotFoundError:
            raise
        except OSError as error:
            raise RunError(f"cannot read {self.path}: {error.strerror}") from None

    def _parsed(self, descriptor: int, size: int) -> Entries:
        if self._parser is None or self._is_written_anew(descriptor):
            self._begin(os.pread(descriptor, MAX_LINE_BYTES, 0))
        if self._parser is None:
            return NO_ENTRIES
        pieces = []
        while data := os.pread(descriptor, max(min(size - self._offset, MAX_LINE_BYTES), 0), self._offset):
            self._offset += len(data)
            self._last_bytes = (self._last_bytes + data[-_LANDMARK_BYTES:])[-_LANDMARK_BYTES:]
            pieces.append(self._parser.feed(self._as_utf8(data)))
            self._values += sum(len(column.rows) for column in pieces[-1].metrics.values())
            if self._values > MAX_VALUES:
                raise Unreadable(f"has more than {MAX_VALUES:,} values, which is the limit")
        return joined([*pieces, self._parser.pause()])

    def _is_written_anew(self, descriptor: int) -> bool:
        first = self._first_bytes
        last = self._last_bytes
        return (
            isinstance(self._parser, DocumentParser)
            or os.pread(descriptor, len(first), 0) != first
            or os.pread(descriptor, len(last), self._offset - len(last)) != last
        )

    def _begin(self, head: bytes) -> None:
        self._repeats = np.concatenate([*self._prints, self._repeats])
        self._prints = []
        self._offset = 0
        self._values = 0
        self.remarks = Remarks()
        self._first_bytes = head[:_LANDMARK_BYTES]
        self._last_bytes = b""
        name = os.path.basename(self.path)
        title = os.path.splitext(name)[0]
        self._utf16 = None
        # Excel's "Unicode text" and PowerShell's redirection write UTF-16, with a byte-order mark.
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not is_event_file(head):
            self._utf16 = codecs.getincrementaldecoder("utf-16")()
            head = self._as_utf8(head)
            self._utf16.reset()
        text = _PREAMBLE.sub(b"", head, 1)
        if is_event_file(head) or "tfevents" in name.split(".")[:-1]:
            self.kind = TENSORBOARD
            self._parser = EventParser(self.remarks)
        elif not text:
            self._parser = None
        elif b"\0" in head[:_LANDMARK_BYTES]:
            raise Unreadable(NOT_A_LOG)
        elif not text.startswith((b"{", b"[")):
            self.kind = "CSV"
            self._parser = CsvParser(self.remarks, title)
        elif is_json_lines(text):
            self.kind = "JSON Lines"
            self._parser = JsonLinesParser(self.remarks, title)
        else:
            self.kind = "JSON"
            self._parser = DocumentParser(self.remarks, title)

    def _as_utf8(self, data: bytes) -> bytes:
        try:
            return self._utf16.decode(data).encode() if self._utf16 else data
        except UnicodeDecodeError as error:
            raise Unreadable(f"is marked as UTF-16, but is not in that encoding: {error.reason}") from None

    def _unseen(self, entries: Entries) -> Entries:
        """Lightning writes its file anew for each new column, and Hugging Face for each checkpoint."""
        prints = _fingerprints(entries)
        if len(prints):
            self._prints.append(prints)
        shared = min(len(prints), len(self._repeats))
        differing = np.flatnonzero(prints[:shared] != self._repeats[:shared])
        seen = int(differing[0]) if len(differing) else shared
        self._repeats = self._repeats[:0] if len(differing) else self._repeats[shared:]
        return entries.select(np.arange(len(prints)) >= seen) if seen else entries


def _fingerprints(entries: Entries) -> _Fingerprints:
    """A sum of each entry's bits, so that the order of the columns makes no difference.

    The step is weighted, or it could swap places with a value unnoticed.
    """
    prints = entries.steps.view(np.uint64) * np.uint64(3)
    for rows, values in entries.metrics.values():
        prints[rows] += values.view(np.uint64)
    return prints
