"""Where the scalars lie in one of TensorBoard's `Event` protocol buffers, and its checksum.

Field numbers are those of event.proto, summary.proto and tensor.proto in tensorboard/compat/proto.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

_VARINT = 0
_FIXED64 = 1
_BYTES = 2
_FIXED32 = 5
_WALL_TIME = (1, _FIXED64)
_STEP = (2, _VARINT)
_SUMMARY = (5, _BYTES)
_VALUE = (1, _BYTES)
_TAG = (1, _BYTES)
_SIMPLE_VALUE = (2, _FIXED32)
_TENSOR = (8, _BYTES)
_DTYPE = (1, _VARINT)
_SHAPE = (2, _BYTES)
_TENSOR_CONTENTS = (4, 5, 6)  # tensor_content, float_val, double_val
_DTYPE_BYTES = {b"\x01": 4, b"\x02": 8}  # DT_FLOAT, DT_DOUBLE
_NOWHERE = slice(0, 0)
_ALL_BITS = 0xFFFFFFFF
# CRC-32C's polynomial, with its bits reversed, and what TFRecord adds to a rotated checksum to mask it.
_CASTAGNOLI = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_MAX_VARINT_BYTES = 10

_Crc = TypeVar("_Crc")


class Places(NamedTuple):
    """A field that holds zero is left out, and its slice is empty."""

    time: slice
    step: slice
    scalars: list[tuple[slice, slice]]  # the tag, and a float of 4 or 8 bytes


def locate(event: bytes) -> Places:
    """Raises ValueError if the message is malformed."""
    fields = dict(_fields(event, slice(0, len(event))))
    scalars = []
    for key, span in _fields(event, fields.get(_SUMMARY, _NOWHERE)):
        value = dict(_fields(event, span)) if key == _VALUE else {}
        number = value.get(_SIMPLE_VALUE) or (_TENSOR in value and _tensor_number(event, value[_TENSOR]))
        if number and _TAG in value:
            scalars.append((value[_TAG], number))
    return Places(fields.get(_WALL_TIME, _NOWHERE), fields.get(_STEP, _NOWHERE), scalars)


def _tensor_number(event: bytes, tensor: slice) -> slice | None:
    fields = dict(_fields(event, tensor))
    size = _DTYPE_BYTES.get(event[fields.get(_DTYPE, _NOWHERE)])
    if event[fields.get(_SHAPE, _NOWHERE)]:
        return None
    contents = (span for (number, _), span in fields.items() if number in _TENSOR_CONTENTS)
    return next((span for span in contents if span.stop - span.start == size), None)


def _fields(data: bytes, span: slice) -> Iterator[tuple[tuple[int, int], slice]]:
    at = span.start
    while at < span.stop:
        key, start = varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            at = varint(data, start)[1]
        elif wire_type == _BYTES:
            size, start = varint(data, start)
            at = start + size
        elif wire_type in (_FIXED64, _FIXED32):
            at = start + (8 if wire_type == _FIXED64 else 4)
        else:
            raise ValueError("an unknown wire type")
        if at > span.stop:
            raise ValueError("a field runs past its message")
        yield (number, wire_type), slice(start, at)


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(data[at : at + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise ValueError("a number does not end")


def checksum(data: bytes) -> int:
    """TFRecord's masked CRC-32C."""
    crc = _ALL_BITS
    table = _byte_table()
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return _masked(crc)


def checksums(records: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """The same for each row at once."""
    crc: NDArray[Any] = np.full(len(records), _ALL_BITS, np.uint32)
    table = _crc_table(16)
    even = records.shape[1] & ~1
    for pair in np.ascontiguousarray(np.ascontiguousarray(records[:, :even]).view("<u2").T):
        crc = table.take(crc.astype(np.uint16) ^ pair) ^ crc >> 16
    if even < records.shape[1]:
        crc = _crc_table(8).take(crc.astype(np.uint8) ^ records[:, -1]) ^ crc >> 8
    return _masked(crc)


def _masked(crc: _Crc) -> _Crc:
    bits: Any = crc
    bits = bits ^ _ALL_BITS
    masked: _Crc = (bits >> 15 | bits << 17) + _MASK_DELTA & _ALL_BITS
    return masked


@functools.cache
def _crc_table(bits: int) -> NDArray[np.uint32]:
    table = np.arange(2**bits, dtype=np.uint32)
    for _ in range(bits):
        table = (table >> 1 ^ (table & 1) * np.uint32(_CASTAGNOLI)).astype(np.uint32)
    return table


@functools.cache
def _byte_table() -> list[int]:
    return list(_crc_table(8).tolist())
