"""What the two ends say over ssh's standard input and output: MessagePack, each with its length first.

One login carries any number of conversations. The near end gives each a `number`.
"""

import struct
from typing import IO

import msgspec

from watchtrain.records.wire import MAX_CHUNK_BYTES, Chunk, Presence
from watchtrain.runs.summary import Summary

# The far end's first line. What a login shell prints before it is skipped.
GREETING = b"watchtrain serves protocol "
VERSION = b"1"
# Often enough to show a dead link within seconds, at a few bytes each.
HEARTBEAT_SECONDS = 2.0

_LENGTH = struct.Struct("<I")
# Room for a list of very many runs. A larger length is stray output, and no message.
_MAX_BYTES = 32 * MAX_CHUNK_BYTES


class _Message(msgspec.Struct, tag=True, array_like=True):
    number: int


class Open(_Message):
    reference: bytes
    offsets: dict[str, int]  # what the near end has of each stream


class Close(_Message):
    pass


class AskRuns(_Message):
    pass


class AskStacks(_Message):
    feed: int


class AskOutput(_Message):
    feed: int
    path: str


class Opened(_Message):
    reference: bytes  # names this very run, whatever starts later
    resumed: bool  # False: the streams begin anew, as those made from other tools' logs must


class Data(_Message):
    chunk: Chunk


class Status(_Message):
    """Ends a round of reading; the first one ends the history."""

    presences: list[Presence]
    error: str | None


class Answer(_Message):
    text: str = ""
    runs: list[Summary] = []


class Failed(_Message):
    reason: str
    not_yet: bool = False


class Beat(_Message):
    pass


Message = Open | Close | AskRuns | AskStacks | AskOutput | Opened | Data | Status | Answer | Failed | Beat
_decode = msgspec.msgpack.Decoder(Message).decode


def send(out: IO[bytes], message: Message) -> None:
    body = msgspec.msgpack.encode(message)
    out.write(_LENGTH.pack(len(body)) + body)
    out.flush()


def receive(source: IO[bytes]) -> Message | None:
    """None once the link has ended, or carries something else."""
    try:
        (size,) = _LENGTH.unpack(source.read(_LENGTH.size))
        message: Message | None = _decode(source.read(size)) if size <= _MAX_BYTES else None
    except (OSError, ValueError, RecursionError, struct.error, msgspec.DecodeError):
        return None
    return message
