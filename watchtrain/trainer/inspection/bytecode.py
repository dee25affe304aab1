"""Tells calls apart by their instructions, since the trainer reads no source."""

import functools
import opcode
import sys
from collections.abc import Hashable
from types import CodeType, FrameType

from watchtrain.common.user_code import is_own, is_watchtrain, outward

# Two bytes each, with the caches between them. Enough for a short expression.
_MAX_INSTRUCTIONS = 80
_OPERATIONS = 2
_NAMES = {opcode.opmap.get(name) for name in ("LOAD_ATTR", "LOAD_METHOD")}
_ARITHMETIC = {
    number for name, number in opcode.opmap.items() if name.startswith("BINARY_") and "SUBSCR" not in name
}
# Since Python 3.12, the lowest bit of the argument says whether the attribute is called.
_NAME_SHIFT = 1 if sys.version_info >= (3, 12) else 0


def calling_place(own_frames: int) -> Hashable:
    """The instructions that have led here, outside torch, as far out as so many frames of the user's."""
    place = []
    for frame in outward(sys._getframe(1)):
        file = frame.f_code.co_filename
        if "/torch/" not in file and not is_watchtrain(file):
            place.append((id(frame.f_code), frame.f_lasti))
            own_frames -= is_own(file)
            if not own_frames:
                break
    return tuple(place)


def last_operations(frame: FrameType) -> str:
    """The last two methods or operators, such as `square mean` in `(a - b).square().mean()`.

    Two lines that end in the same ones are taken to compute the same. Empty if there are fewer than two.
    """
    code = frame.f_code
    instructions = code.co_code
    found = []
    for at in range(frame.f_lasti, max(frame.f_lasti - 2 * _MAX_INSTRUCTIONS, -1), -2):
        argument = instructions[at + 1]
        if at and instructions[at - 2] == opcode.EXTENDED_ARG:
            argument |= instructions[at - 1] << 8
        if instructions[at] in _NAMES:
            found.append(code.co_names[argument >> _NAME_SHIFT])
        elif instructions[at] in _ARITHMETIC:
            found.append(f"{opcode.opname[instructions[at]]}:{argument}")
        if len(found) == _OPERATIONS:
            return " ".join(reversed(found))
    return ""


@functools.lru_cache(maxsize=256)
def loads_to_call(code: CodeType, at: int) -> bool:
    """Whether this instruction gets an attribute only to call it, so that nothing keeps or compares it."""
    names = [opcode.opname[number] for number in code.co_code[at::2]]
    if sys.version_info < (3, 11):
        return names[0] == "LOAD_METHOD"
    # A call starts in the source where its function does.
    starts = [(line, column) for line, _, column, _ in code.co_positions()][at // 2 :]
    is_called = any(
        name.startswith("CALL") and start == starts[0] for name, start in zip(names, starts, strict=True)
    )
    return code.co_code[at] in _NAMES and starts[0][1] is not None and is_called
