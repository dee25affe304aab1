"""Does a collector's work for another tool's log: writes its stream, runs the rules, says when it ends."""

import dataclasses
import math
import os
import time
import zlib
from collections.abc import Iterable, Iterator

from watchtrain.common import formatting
from watchtrain.model.run import Run
from watchtrain.records.encoder import Encoder
from watchtrain.records.findings import KINDS
from watchtrain.records.lifecycle import Ending, Notice, Opening, Plan, Trainer
from watchtrain.records.registry import Record
from watchtrain.records.wire import MAX_CHUNK_BYTES, Chunk, Presence
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.engine import Engine
from watchtrain.runs.feed import RunError
from watchtrain.runs.importers.activity import Activity
from watchtrain.runs.importers.delimited import NOT_A_LOG
from watchtrain.runs.importers.entries import Entries
from watchtrain.runs.importers.growing import TENSORBOARD
from watchtrain.runs.importers.log import Log
from watchtrain.runs.importers.search import run_name
from watchtrain.runs.importers.step_times import StepTimes
from watchtrain.runs.summary import StreamName

# Judgements that bound the memory and the CPU time of following a log.
_ROWS_KEPT_FOR_RULES = 2**15
_POLL_SECONDS = 0.25
_POLL_SECONDS_PER_FILE = 0.005
_JUDGE_SECONDS = 1.0


class LogFeed:
    """Raises RunError. A log that grows again after it counted as ended begins a new attempt."""

    def __init__(self, path: str) -> None:
        self.error: str | None = None
        self._log = Log(path)
        self._step_times = StepTimes()
        self._activity = Activity()
        self._run = Run(_ROWS_KEPT_FOR_RULES)
        # Entries come in bursts and the log's clock stands still between them, so delays would never pass.
        self._engine = Engine(
            [
                dataclasses.replace(rule, fire_after_seconds=0, clear_after_seconds=0, every_seconds=0)
                for rule in all_rules()
                if KINDS[rule.kind].in_logs
            ]
        )
        self._encoder = Encoder()
        self._attempt = -1
        self._offset = 0
        self._is_open = False
        self._says_finished = False
        self._unjudged = False
        self._polled = -math.inf
        self._judged = -math.inf

    def read(self) -> Iterator[Chunk | Presence]:
        log = self._log
        now = time.monotonic()
        if now - self._polled < max(_POLL_SECONDS, len(log.files) * _POLL_SECONDS_PER_FILE):
            return
        self._polled = now
        entries = log.read()
        self.error = log.error
        if entries.metrics:
            yield from self._transcribe(entries)
        live = self._is_live()
        if self._attempt < 0:
            self.error = self.error or self._why_empty()
            if not live:
                raise RunError(self.error)
            return
        if self._is_open:
            yield from self._write(self._facts(live))
            if not live or (self._unjudged and now - self._judged >= _JUDGE_SECONDS):
                self._judged = now
                self._unjudged = False
                host = self._run.hosts[0]
                yield from self._write(self._engine.judge(self._run, host, host.now, final=not live))
            if not live:
                self._is_open = False
                ending = Ending(0, self._step_times.now, "finished" if self._is_known_finished else "ended")
                yield from self._write([ending])
        yield Presence(self._stream, "alive" if self._is_open else "gone", self._activity.age_seconds)

    def request_stacks(self) -> None:
        raise RunError("another tool's log has no stacks: start the job with `watchtrain run` to get them")

    def read_output(self, path: str) -> str:
        raise RunError("another tool's log does not say where the job's output goes")

    def close(self) -> None:
        pass  # files are open only while they are read

    @property
    def _stream(self) -> str:
        return str(StreamName(self._attempt, 0, "log"))

    @property
    def _is_known_finished(self) -> bool:
        return self._says_finished or any(file.remarks.finished for file in self._log.files)

    def _transcribe(self, entries: Entries) -> Iterator[Chunk]:
        before = self._step_times.now
        blocks = self._step_times.rows(entries, self._log.files[0].remarks.by_epoch)
        self._says_finished = _says_finished(entries)
        self._unjudged = True
        if not self._is_open:
            yield from self._begin(self._step_times.start if math.isnan(before) else before)
        yield from self._write(blocks)

    def _begin(self, start: float) -> Iterator[Chunk]:
        home = os.path.abspath(self._log.home)
        self._attempt = self._attempt + 1
        self._offset = 0
        self._is_open = True
        self._encoder = Encoder()
        opening = Opening(
            f"log-{zlib.crc32(os.fsencode(home)):08x}",
            "",
            start,
            attempt=self._attempt,
            origin=next(file.kind for file in self._log.files if file.kind),
            timed=self._step_times.timed,
        )
        yield from self._chunks(self._encoder.begin())
        yield from self._write([opening, Trainer(0, 1, 0, start), *self._engine.firing.values()])

    def _is_live(self) -> bool:
        files = self._log.files
        step_times = self._step_times
        if not files:
            return False
        newest = max(files, key=lambda file: file.modified)
        self._activity.note(newest.path, newest.modified, step_times.now if step_times.timed else None)
        if self._says_finished or newest.remarks.finished:
            return False
        return self._activity.is_live([file.path for file in files], step_times.longest_gap_seconds)

    def _why_empty(self) -> str:
        home = self._log.home
        files = self._log.files
        if any(file.kind == TENSORBOARD for file in files):
            return f"{home} holds no scalars"
        if not any(file.kind for file in files):
            return f"{home} is empty"
        if files[0].kind == "JSON" and files[0].remarks.cut_short:
            return f"{files[0].path} is not valid JSON, or only half written"
        if files[0].remarks.only_header:
            return f"{files[0].path} has a header, but no values under it"
        return f"{home} {NOT_A_LOG}, with values under it"

    def _facts(self, live: bool) -> Iterator[Record]:
        remarks = [file.remarks for file in self._log.files]
        yield Plan(0, run_name(self._log.home), remarks[0].total_steps)
        yield Notice("numbering", self._step_times.numbering.note)
        yield Notice(
            "cut", "The log's half-written end was left out" if remarks[0].cut_short and not live else ""
        )
        if skipped := sum(remark.skipped for remark in remarks):
            first = next(remark.first_skipped for remark in remarks if remark.skipped)
            more = f", and {skipped - 1:,} more" if skipped > 1 else ""
            yield Notice("skipped", f"Skipped {first}{more}")
        if not live and not self._is_known_finished:
            silence = formatting.duration(self._activity.age_seconds)
            yield Notice(
                "ending", f"The log does not say how training ended; it has been silent for {silence}"
            )

    def _write(self, records: Iterable[Record]) -> Iterator[Chunk]:
        return self._chunks(self._encoder.encode(records))

    def _chunks(self, data: bytes) -> Iterator[Chunk]:
        for start in range(0, len(data), MAX_CHUNK_BYTES):
            piece = data[start : start + MAX_CHUNK_BYTES]
            self._run.feed(self._stream, piece)
            self._offset += len(piece)
            yield Chunk(self._stream, self._offset - len(piece), piece)


def _says_finished(entries: Entries) -> bool:
    """Hugging Face closes with a summary, and detectron2's ETA reaches zero."""
    last_step = entries.steps[-1]
    for name, (rows, values) in entries.metrics.items():
        ends = name.endswith("train_runtime") or (name == "eta_seconds" and values[-1] == 0)
        if ends and last_step - entries.steps[rows[-1]] in (0, 1):
            return True
    return False
