"""`watchtrain tail`: plain lines, for logs, pipes and poor terminals."""

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Iterator

from watchtrain.cli import output
from watchtrain.cli.arguments import RUN_HELP, not_empty
from watchtrain.model.run import Run
from watchtrain.report.closing import closing_lines
from watchtrain.report.findings import finding_line
from watchtrain.report.status import status_line
from watchtrain.report.unchecked import unchecked
from watchtrain.rules.crash import restart_expected
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.follower import Follower
from watchtrain.runs.sources import open_feed

# The times are judgements. These three trade how soon news shows against the cost of looking.
_POLL_SECONDS = 0.2
_LOOK_AGAIN_SECONDS = 0.5
_JUDGE_SECONDS = 0.5
# Status lines come ever more rarely, so that a day's log stays readable.
_FIRST_STATUS_SECONDS = 5.0
_MAX_STATUS_SECONDS = 60.0
_STATUS_GROWTH = 1.25
# A run that has just ended may yet get an exit status.
_SETTLE_SECONDS = 1.0
# torchrun gives the other ranks 30 s to end, and the script then has to come as far as `start` again.
_RESTART_SECONDS = 180.0
# It prints only the latest figures, so its memory need not grow with the run.
_KEPT_ROWS = 2048
_CLEARED = "cleared"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", type=not_empty, metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--every",
        type=_seconds,
        metavar="SECONDS",
        help="between status lines (default: from 5, slowing to 60)",
    )


def run(arguments: argparse.Namespace) -> int:
    return follow(arguments.runs, arguments.every)


def follow(references: list[str], every_seconds: float | None = None) -> int:
    """Until every run has ended."""
    wanted: list[str | None] = [*dict.fromkeys(references)] or [None]
    tails = [_Tail(reference, every_seconds) for reference in wanted]
    with contextlib.ExitStack() as stack:
        for tail in tails:
            stack.callback(tail.close)
        while True:
            for tail in tails:
                prefix = f"[{tail.reference}] " if len(wanted) > 1 else ""
                output.say(f"{time.strftime('%H:%M:%S')} {prefix}{line}" for line in tail.news())
            sys.stdout.flush()
            if not (tails := [tail for tail in tails if not tail.is_over]):
                return 0
            time.sleep(_POLL_SECONDS)


def _seconds(given: str) -> float:
    with contextlib.suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise argparse.ArgumentTypeError(f"{given!r} is not a number of seconds above zero")


class _Tail:
    def __init__(self, reference: str | None, every_seconds: float | None) -> None:
        self.reference = reference
        self.is_over = False
        self._every_seconds = every_seconds
        self._follower: Follower | None = None
        self._looked = -math.inf
        self._judged = -math.inf
        self._status_due = -math.inf
        self._ended_at: float | None = None
        self._status_seconds = _FIRST_STATUS_SECONDS
        self._told: dict[tuple[str, str], str] = {}
        self._notes: set[str] = set()
        self._has_error = False
        self._attempt: int | None = None
        self._awaits_restart = False

    def close(self) -> None:
        if self._follower:
            self._follower.close()

    def news(self) -> Iterator[str]:
        if self._follower is None and time.monotonic() - self._looked >= _LOOK_AGAIN_SECONDS:
            yield from self._open()
        if self._follower is None:
            return
        self._follower.refresh()
        state = self._follower.run
        error = self._follower.feed.error
        now = time.monotonic()
        if bool(error) != self._has_error:
            self._has_error = bool(error)
            yield error or "following again"
        if state.lead is None:
            if self._follower.is_abandoned:
                raise RunError(f"{self.reference or 'the newest run'} ended before it recorded anything")
            return
        if self._attempt is not None and state.attempt != self._attempt:
            self._told["crash", ""] = _CLEARED  # so that the next crash is news, and this one's end is not
            yield f"{state.name} was started again"
        self._attempt = state.attempt
        yield from self._watch_for_end(state, now)
        if self.is_over or (now >= self._status_due and state.state == "running" and not error):
            self._status_due = now + (self._every_seconds or self._status_seconds)
            self._status_seconds = min(self._status_seconds * _STATUS_GROWTH, _MAX_STATUS_SECONDS)
            yield status_line(state)
        if self.is_over or (now - self._judged >= _JUDGE_SECONDS and state.state == "running"):
            self._judged = now
            yield from self._findings(state)
            yield from (f"note: {notice}" for notice in state.notices if notice not in self._notes)
            self._notes.update(state.notices)
        if self.is_over:
            yield from (f"not checked: {gap.text}" for gap in unchecked(state))
            yield closing_lines(state)[0]

    def _watch_for_end(self, run: Run, now: float) -> Iterator[str]:
        if run.state == "running":
            self._ended_at = None
            self._awaits_restart = False
            return
        self._ended_at = self._ended_at or now
        seconds = max(now - self._ended_at, run.age_seconds)
        restarts = restart_expected(run)
        self.is_over = seconds >= (_RESTART_SECONDS if restarts else _SETTLE_SECONDS)
        if restarts and not (self.is_over or self._awaits_restart):
            self._awaits_restart = True
            yield from self._findings(run)
            yield f"{run.name} {run.state}; waiting for torchrun to start it again"

    def _open(self) -> Iterator[str]:
        is_first = self._looked == -math.inf
        self._looked = time.monotonic()
        try:
            self._follower = Follower(open_feed(self.reference), _KEPT_ROWS)
        except NoRunYet as reason:
            if is_first:
                yield f"waiting: {reason}"

    def _findings(self, run: Run) -> Iterator[str]:
        for finding, _ in finding_groups(run):
            key = (finding.kind, finding.subject)
            standing = finding.severity if finding.active else _CLEARED
            if self._told.get(key) != standing:
                self._told[key] = standing
                yield finding_line(finding)
