"""Checksummed frames: `sync, size, channel, payload, crc`, all in little-endian 32-bit words.

Every frame stands alone, so damage costs only the frames it touches.
"""

import struct
import zlib
from typing import NamedTuple, TypeVar

FORMAT_VERSION = 1
# A frame's length is counted in words, in 20 bits.
MAX_FRAME_BYTES = 4 * (2**20 - 1)

SYNC = b"\xf7WT\x9d"
HEAD = struct.Struct("<4sII")
OVERHEAD_BYTES = HEAD.size + 4
WORDS_MASK = 2**20 - 1

VERSION_CHANNEL = 0
FIRST_ROWS_CHANNEL = 256

# The CRC-32 of any bytes followed by their own CRC. Seeding each frame's CRC with it lets one call
# check any number of consecutive frames.
_RESIDUE = 0x2144DF1C

_Words = TypeVar("_Words")


class FormatError(Exception):
    """The bytes are not a stream that this version can read or write."""


class Span(NamedTuple):
    """Where one frame's payload lies."""

    channel: int
    start: int
    size: int


def size_word(words: _Words) -> _Words:
    """A length with 12 check bits, so that a damaged one is not mistaken for a frame still to come."""
    return words | ((words ^ (words >> 12) ^ 0xA5A) & 0xFFF) << 20  # type: ignore[operator, return-value]


def intact(frames: bytes | memoryview) -> bool:
    return zlib.crc32(frames, _RESIDUE) == _RESIDUE


def frame(channel: int, payload: bytes | bytearray | memoryview) -> bytes:
    """Frame a payload, padded with spaces to whole words."""
    padding = -len(payload) % 4
    size = OVERHEAD_BYTES + len(payload) + padding
    if size > MAX_FRAME_BYTES:
        raise FormatError(f"a record of {size:,} bytes is over the limit of {MAX_FRAME_BYTES:,}")
    body = b"".join((HEAD.pack(SYNC, size_word(size // 4), channel), payload, b" " * padding))
    return body + zlib.crc32(body, _RESIDUE).to_bytes(4, "little")


def preamble(version: int = FORMAT_VERSION) -> bytes:
    """The first frame of every stream, whose shape no later format may change."""
    return frame(VERSION_CHANNEL, b"watchtrain format %d" % version)


def check_version(payload: bytes) -> None:
    version = payload.rstrip().rpartition(b" ")[2][:9]
    if version.isdigit() and int(version) > FORMAT_VERSION:
        raise FormatError(
            f"this run has format {int(version)}, and this watchtrain reads up to format "
            f"{FORMAT_VERSION}: upgrade watchtrain"
        )


def split(data: bytes) -> tuple[list[Span], int, list[int]]:
    """Find the whole frames. Returns them, the bytes used up, and where each damaged stretch starts."""
    spans: list[Span] = []
    damage: list[int] = []
    view = memoryview(data)
    at = 0
    sound = True
    while at + HEAD.size <= len(data):
        sync, word, channel = HEAD.unpack_from(data, at)
        size = (word & WORDS_MASK) * 4
        if sync == SYNC and word == size_word(word & WORDS_MASK) and size >= OVERHEAD_BYTES:
            if at + size > len(data):
                break
            if intact(view[at : at + size]):
                spans.append(Span(channel, at + HEAD.size, size - OVERHEAD_BYTES))
                at += size
                sound = True
                continue
        if sound:
            damage.append(at)
        sound = False
        following = data.find(SYNC, at + 1)
        at = following if following >= 0 else len(data) - len(SYNC) + 1
    return spans, at, damage
