"""The small file beside each stream that lets runs be listed without reading them.

A collector puts another beside its socket, by which viewers find it even if the disk takes nothing.
"""

import os
from io import FileIO
from typing import NamedTuple

import msgspec

from watchtrain.common import paths
from watchtrain.records.findings import Severity
from watchtrain.records.lifecycle import State

# A summary has about a kilobyte, so a larger file is something else.
_MAX_BYTES = 2**20


class Headline(NamedTuple):
    """As much of a finding as a list of runs shows."""

    kind: str
    severity: Severity
    message: str


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A collector writes one about its own host; the catalog merges them into one for the run."""

    id: str
    name: str
    state: State
    started: float
    host: str
    step: int = 0
    total_steps: int | None = None
    eta_seconds: float | None = None
    loss: float | None = None
    job: str | None = None
    worst_kind: str | None = None
    worst_severity: Severity | None = None
    worst_message: str | None = None
    stream: str = ""
    machine: str = ""  # processes with the same value can see each other's ids
    processes: tuple[tuple[int, float], ...] = ()  # ids and start times of the collector and the trainers
    signalled: bool = False  # the scheduler or stop_on has begun to end the job
    if_killed: Headline | None = None  # then, what the verdict is if the collector is killed with the job
    # Filled in by the catalog.
    path: str = ""
    size_bytes: int = 0
    age_seconds: float = 0.0


class StreamName(NamedTuple):
    """Names sort by attempt, then node, then age: the order in which streams are read."""

    attempt: int
    node: int
    stamp: str

    def __str__(self) -> str:
        return f"{self.attempt:04}-{self.node:05}-{self.stamp}"

    @classmethod
    def parse(cls, name: str) -> "StreamName":
        attempt, node, stamp = [*name.split("-", 2), "", ""][:3]
        if attempt.isdecimal() and node.isdecimal():
            return cls(int(attempt), int(node), stamp)
        return cls(0, 0, name)  # a stream that someone copied and renamed


_decode = msgspec.json.Decoder(Summary).decode


def open_without_waiting(path: str) -> FileIO:
    """To read a file in a run's folder. A plain `open` of a FIFO would wait for a writer for ever."""
    return FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def read_summary(path: str) -> Summary | None:
    try:
        with open_without_waiting(path) as file:
            return _decode(file.read(min(os.fstat(file.fileno()).st_size, _MAX_BYTES)))
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def write_summary(path: str, summary: Summary) -> None:
    draft = f"{path}.new"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "wb") as file:
        file.write(msgspec.json.encode(summary))
    os.replace(draft, path)


def overwrite_summary(path: str, summary: Summary) -> None:
    """For a full disk: uses the space that the file has. Where even that fails, the outdated file goes."""
    data = msgspec.json.encode(summary)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
            file.write(data)
            file.truncate()
    except OSError:
        os.unlink(path)


def announcements(runs: str) -> dict[str, Summary]:
    """This machine's collectors for a runs folder, by socket path."""
    found = {}
    for folder in filter(paths.is_private_folder, paths.socket_folders()):
        for name in os.listdir(folder):
            if name.startswith(paths.socket_prefix(runs)) and name.endswith(paths.SUMMARY_SUFFIX):
                path = os.path.join(folder, name)
                if summary := read_summary(path):
                    found[path.removesuffix(paths.SUMMARY_SUFFIX)] = summary
    return found
