"""Gives the user's frames their source text, and masks the script's own words, before they are stored."""

import re
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from watchtrain.collector.threads import in_background
from watchtrain.common import user_code
from watchtrain.common.redaction import mask_text
from watchtrain.common.source_files import SourceFiles, shown_line
from watchtrain.records import observations
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Failure, Plan, Trainer
from watchtrain.records.registry import Record
from watchtrain.records.rows import Rows
from watchtrain.records.stacks import TRACEBACK_PLACE, Frame, SourceText
from watchtrain.records.wire import Samples

# A read takes a millisecond, or some tens on a busy NFS server. One that takes longer is taken to hang.
_READ_SECONDS = 0.25
# Each keeps a thread for as long as its mount hangs.
_MAX_HUNG_READS = 32
# A few megabytes at most. Only generated code has so many lines, and then the cache starts afresh.
_MAX_TEXTS = 20_000


class SourceTexts:
    """Files are read on threads of their own. A read that hangs costs that file's text."""

    def __init__(self) -> None:
        self.files = SourceFiles("", time.time())  # replaced when the first trainer says where it runs
        self._has_trainer = False
        self._names: dict[str, str] = {}  # of cells, by the file names that py-spy sees
        self._texts: dict[tuple[str, int], str] = {}
        self._reads: dict[str, futures.Future[tuple[str, ...]]] = {}
        self._read_deadline = 0.0

    def receive(self, records: list[Record]) -> list[Record]:
        """Takes the code that has no file out of a trainer's records, and starts reading sampled files."""
        for item in records:
            if isinstance(item, Trainer) and not self._has_trainer:
                self._has_trainer = True
                self.files = SourceFiles(item.folder, item.code_time or item.time)
            elif isinstance(item, SourceText):
                self._names[item.file] = item.subject
                self.files.add(item.file, item.lines)
                self.files.add(item.subject, item.lines)
        return [
            self._with_latest_stack(item) if isinstance(item, Samples) else item
            for item in records
            if not isinstance(item, SourceText)
        ]

    def complete(self, item: Record) -> Record:
        """The record as it is to be stored."""
        if isinstance(item, Rows):
            return item
        if isinstance(item, Finding):
            item = item._replace(
                message=mask_text(item.message),
                advice=mask_text(item.advice),
                evidence=tuple(map(mask_text, item.evidence)),
            )
        # These quote the script: its run's name, its variables, and the keys of its dicts.
        quotes_script = isinstance(item, Plan) or type(item).__module__ == observations.__name__
        completed: Record = self._completed(item, mask_text if quotes_script else str)
        return completed

    def _with_latest_stack(self, samples: Samples) -> Samples:
        """Files are read as soon as they are seen, before the user has had time to edit them."""
        for site, _ in samples.seconds:
            self._with_text(site.frame, wait=False)
        return samples._replace(frames=tuple(self._with_text(frame, wait=False) for frame in samples.frames))

    def _completed(self, value: Any, mask: Callable[[str], str]) -> Any:
        if isinstance(value, str):
            return mask(value)
        if isinstance(value, Frame):
            return self._with_text(value, wait=True)
        if not isinstance(value, tuple):
            return value
        if isinstance(value, Failure):
            value = value._replace(traceback=self._with_source_lines(value))
        parts = [self._completed(part, mask) for part in value]
        return tuple(parts) if type(value) is tuple else type(value)(*parts)

    def _with_source_lines(self, failure: Failure) -> str:
        # The trainer knows better which frames are the user's, but lists only the last exception's.
        is_own = {frame.file: frame.own for frame in failure.frames}

        def with_line(place: re.Match[str]) -> str:
            file = place["file"]
            frame = Frame(file, int(place["line"]), "", is_own.get(file, user_code.is_own(file)))
            text = self._with_text(frame, wait=True).text
            return f"{place[0]}\n{place['indent']}  {text}" if text else place[0]

        return re.sub(TRACEBACK_PLACE, with_line, failure.traceback)

    def _with_text(self, frame: Frame, *, wait: bool) -> Frame:
        if not frame.own or frame.text:
            return frame
        file = self._names.get(frame.file, frame.file)
        key = file, frame.line
        if key not in self._texts and (lines := self._lines(file, wait=wait)):
            if len(self._texts) >= _MAX_TEXTS:
                self._texts.clear()
            self._texts[key] = shown_line(lines, frame.line).strip()
        return frame._replace(file=file, text=self._texts.get(key, ""))

    def _lines(self, file: str, *, wait: bool) -> tuple[str, ...] | None:
        files = self.files
        if files.lines_at_hand(file) is None:
            self._reads = {name: read for name, read in self._reads.items() if not read.done()}
            if not self._reads:  # so that a mount that hangs is waited for once, not once for each file
                self._read_deadline = time.monotonic() + _READ_SECONDS
            if file not in self._reads and len(self._reads) < _MAX_HUNG_READS:
                self._reads[file] = in_background(lambda: files.lines(file))
            if wait and file in self._reads:
                futures.wait([self._reads[file]], max(self._read_deadline - time.monotonic(), 0.0))
        return files.lines_at_hand(file)
