"""Records that cross sockets and pipes and are never stored. Channels 100 and up."""

from typing import Literal, NamedTuple

from watchtrain.records.framing import frame
from watchtrain.records.lifecycle import State
from watchtrain.records.registry import record
from watchtrain.records.stacks import Frame, Site

CHUNK_CHANNEL = 100
REFUSAL_CHANNEL = 108
# Half of what a frame can hold, which leaves room for the stream's name.
MAX_CHUNK_BYTES = 2**21


class Chunk(NamedTuple):
    """Bytes of a stream, at their offset in its file."""

    stream: str
    offset: int
    data: bytes

    def encode(self) -> bytes:
        name = self.stream.encode()
        return frame(CHUNK_CHANNEL, b"%d %d %s\n%s" % (self.offset, len(self.data), name, self.data))

    @classmethod
    def decode(cls, payload: bytes) -> "Chunk":
        head, _, data = payload.partition(b"\n")
        offset, size, name = head.split(b" ", 2)
        return cls(name.decode(), int(offset), data[: int(size)])


@record(101)
class Presence(NamedTuple):
    """Whether a stream's processes still live. `silent`: no news, and no way to know."""

    stream: str
    status: Literal["alive", "gone", "silent"]
    age_seconds: float  # since the stream last grew
    outcome: State | None = None  # by its summary, for when the disk has not taken the end of the stream


@record(102)
class Options(NamedTuple):
    """What the user asked of the collector. May hold secrets."""

    quiet: bool = False
    mute: tuple[str, ...] = ()
    thresholds: dict[str, float] | None = None
    on_finding: str | None = None
    notify: tuple[str, ...] = ()
    stop_on: tuple[str, ...] = ()


@record(103)
class Sync(NamedTuple):
    """How far a trainer has filled its ring. The collector sends it back once that much is stored."""

    position: int
    pid: int = 0  # the collector's, in the answer


@record(104)
class Worker(NamedTuple):
    """A trainer's child process introduces itself."""

    rank: int
    pid: int


@record(105)
class Samples(NamedTuple):
    """What a process's own sampler saw in about the last second."""

    seconds: tuple[tuple[Site, float], ...]
    frames: tuple[Frame, ...]  # the latest stack, outermost first
    variety: int  # different stacks in the last few seconds
    compiling: bool
    paused: bool
    thread: int  # the sampled thread's native id


@record(106)
class Viewer(NamedTuple):
    """Asks a collector for its stream."""


@record(107)
class Leaving(NamedTuple):
    """A trainer's last record. If its process is about to exit, the collector waits for the status."""

    exiting: bool


@record(REFUSAL_CHANNEL)
class Refusal(NamedTuple):
    """All that a collector sends if it cannot start."""

    reason: str
