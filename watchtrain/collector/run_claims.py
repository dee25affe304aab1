"""Which run, and which attempt of it, a collector belongs to.

Runs with the same run key have ids that differ in a trailing count. In a run's folder, the collector that
creates `ATTEMPT.claim` is that attempt's founder. Each collector that takes part is a member, and leaves an
empty file whose name says who it is. Exclusive creation is atomic on NFS, so this needs no lock.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from watchtrain.collector.deadline import job_id
from watchtrain.collector.marker_files import create_exclusively
from watchtrain.common import paths
from watchtrain.common.procfs import Process
from watchtrain.records.launch import Launch
from watchtrain.runs.catalog import summarize_folder
from watchtrain.runs.liveness import FolderClock, start_time

_SUFFIX = ".claim"
# An id has ten characters, of which the last two are the count.
_RUN_KEY_LENGTH = 8
# The newest runs that are looked at: as many as those two characters can count.
_MAX_CANDIDATES = 256
# Some file systems keep whole seconds, and a launcher's nodes do not start in the same instant.
_SLACK_SECONDS = 2.0
# A claim is empty between its creation and its write, which is one call later.
_UNWRITTEN_SECONDS = 2.0


class _Member(NamedTuple):
    """A collector that takes part in an attempt. These fields are its file's name."""

    attempt: int
    node: int
    collector_key: str
    launcher: str
    started_ms: int
    rank_pid: int = 0


class _Candidate(NamedTuple):
    """A run's latest attempt."""

    folder: str
    attempt: int
    founder: Launch
    founded: float  # on the folder's clock
    members: list[_Member]


def run_id_of(key: str) -> str:
    """Starts with a letter, so that it is never mistaken for a job id."""
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return "abcdef"[int(digest[:4], 16) % 6] + digest[4:13]


def claim_run(runs: str, launch: Launch) -> tuple[str, Launch]:
    """The run's id, and the launch with its attempt and job id; the same for a restarted collector."""
    launch = launch._replace(job=job_id(launch))
    if not launch.run_key:
        return run_id_of(launch.collector_key), launch
    os.makedirs(runs, mode=0o700, exist_ok=True)
    stem = os.path.join(runs, run_id_of(launch.run_key)[:_RUN_KEY_LENGTH])
    clock = FolderClock(runs)
    # Attempts that another founded first, which a listing may not show yet.
    lost: set[tuple[str, int]] = set()
    while True:
        counts = sorted(_counts(stem, [folder for folder, _ in lost]), reverse=True)
        folders = [f"{stem}{count:02x}" for count in counts[:_MAX_CANDIDATES]]
        candidates = list(filter(None, (_read_candidate(folder, lost) for folder in folders)))
        for candidate in candidates:
            for member in candidate.members:
                if member.collector_key == launch.collector_key and not _is_before(member, launch):
                    return os.path.basename(candidate.folder), launch._replace(
                        attempt=member.attempt, node=member.node
                    )
        if joined := next((one for one in candidates if _is_same_launch(one, launch, clock)), None):
            return _join(joined.folder, launch._replace(attempt=joined.attempt))
        continued = _to_continue(
            [one for one in candidates if (one.folder, one.attempt + 1) not in lost], launch, clock
        )
        folder = continued.folder if continued else f"{stem}{counts[0] + 1 if counts else 0:02x}"
        attempt = continued.attempt + 1 if continued else 0
        if _create_attempt(folder, attempt, launch):
            return _join(folder, launch._replace(attempt=attempt))
        lost.add((folder, attempt))


def _counts(stem: str, known: list[str]) -> Iterator[int]:
    runs, prefix = os.path.split(stem)
    for name in {*os.listdir(runs), *map(os.path.basename, known)}:
        if name.startswith(prefix):
            with contextlib.suppress(ValueError):
                yield int(name[len(prefix) :], 16)


def _read_candidate(folder: str, lost: set[tuple[str, int]]) -> _Candidate | None:
    if not paths.is_own_folder(folder):
        return None
    try:
        claims = [
            name.removesuffix(_SUFFIX).split("-") for name in os.listdir(folder) if name.endswith(_SUFFIX)
        ]
        attempt = max(
            [*(int(claim[0]) for claim in claims), *(number for path, number in lost if path == folder)]
        )
        everyone = [msgspec.convert(claim, _Member, strict=False) for claim in claims if len(claim) > 1]
        founder, founded = _read_founder(_founder_path(folder, attempt))
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return _Candidate(folder, attempt, founder, founded, [one for one in everyone if one.attempt == attempt])


def _read_founder(path: str) -> tuple[Launch, float]:
    deadline = time.monotonic() + _UNWRITTEN_SECONDS
    while True:
        with open(path, "rb", buffering=0) as file:
            data = file.read(2**16)
            modified = os.fstat(file.fileno()).st_mtime
        if data or time.monotonic() > deadline:
            return msgspec.json.decode(data, type=Launch), modified
        time.sleep(0.02)


def _is_before(member: _Member, launch: Launch) -> bool:
    """Whether a member on this machine belongs to an earlier set of ranks than this one.

    A launcher ends all ranks before it starts them again. So while the member's own process lives, this
    rank is only one that a busy launcher has started late.
    """
    if member.started_ms >= launch.rank_born * 1000 - 1:
        return False
    return start_time(member.rank_pid) is None or Process(member.rank_pid).born * 1000 > member.started_ms + 1


def _is_same_launch(candidate: _Candidate, launch: Launch, clock: FolderClock) -> bool:
    founder = candidate.founder
    if not launch.launch_key or (founder.run_key, founder.launch_key, founder.requeues) != (
        launch.run_key,
        launch.launch_key,
        launch.requeues,
    ):
        return False
    taken = [(founder.node, founder.launcher), *((one.node, one.launcher) for one in candidate.members)]
    if any(node == launch.node or launcher == launch.launcher for node, launcher in taken):
        return False
    if candidate.founded > _on_folder_clock(launch.rank_born, clock) - _SLACK_SECONDS:
        return True
    return _state(candidate, clock) == "running"


def _to_continue(candidates: list[_Candidate], launch: Launch, clock: FolderClock) -> _Candidate | None:
    """A restart may add a word such as --resume, so a run that was cut short need not match exactly."""

    def likeness(candidate: _Candidate) -> tuple[bool, bool]:
        return candidate.founder.command == launch.command, candidate.founder.title == launch.title

    def is_restarted(candidate: _Candidate) -> bool:
        members = candidate.members if launch.agent else []
        if any(one.launcher == launch.launcher and _is_before(one, launch) for one in members):
            return True
        if launch.requeues is not None:
            return launch.requeues > (candidate.founder.requeues or 0)
        predates_job = candidate.founded < _on_folder_clock(launch.job_born, clock)
        return (
            bool(launch.job)
            and predates_job
            and candidate.founder.command == launch.command
            and is_cut_short(candidate)
        )

    def preference(candidate: _Candidate) -> tuple[bool, ...]:
        return *likeness(candidate), is_cut_short(candidate)

    def is_cut_short(candidate: _Candidate) -> bool:
        return _state(candidate, clock) != "finished"

    restarted = [one for one in candidates if one.founder.run_key == launch.run_key and is_restarted(one)]
    fitting = [one for one in restarted if all(likeness(one)) or (any(likeness(one)) and is_cut_short(one))]
    return max(fitting, key=preference, default=None)


def _state(candidate: _Candidate, clock: FolderClock) -> str | None:
    summary = summarize_folder(candidate.folder, clock, [])
    return summary.state if summary else None


def _on_folder_clock(moment: float, clock: FolderClock) -> float:
    return clock.now() - (time.monotonic() - moment)


def _founder_path(folder: str, attempt: int) -> str:
    return os.path.join(folder, f"{attempt:04}{_SUFFIX}")


def _create_attempt(folder: str, attempt: int, launch: Launch) -> bool:
    paths.make_private_folder(folder)
    return create_exclusively(_founder_path(folder, attempt), msgspec.json.encode(launch))


def _join(folder: str, launch: Launch) -> tuple[str, Launch]:
    member = _Member(
        launch.attempt,
        launch.node,
        launch.collector_key,
        launch.launcher,
        int(launch.started * 1000),
        launch.rank_pid,
    )
    create_exclusively(os.path.join(folder, "-".join(map(str, member)) + _SUFFIX))
    return os.path.basename(folder), launch
