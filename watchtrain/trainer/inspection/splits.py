"""What the script's variables call some data: training, validation or test.

It only tells apart several sets that are evaluated in a row. It never decides what an evaluation is.
"""

import itertools
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from watchtrain.common import metric_names
from watchtrain.common.user_code import is_own, outward
from watchtrain.trainer.inspection import objects
from watchtrain.trainer.inspection.frame_variables import variables_of

# These bound a look to a fraction of a millisecond.
_MAX_FRAMES = 8
_MAX_GLOBALS = 400
_MAX_ITEMS = 8
_MAX_WORD_LENGTH = 20

Names = dict[int, set[str]]  # by an object's id, the splits in the names that it has


def scripts_frames() -> list[FrameType]:
    """The user's frames around this call, the innermost first, without those inside a module."""
    module_call = sys.modules["torch"].nn.Module._call_impl.__code__
    frames: list[FrameType] = []
    for frame in outward(sys._getframe(1)):
        if frame.f_code is module_call:
            frames.clear()
        elif is_own(frame.f_code.co_filename):
            frames.append(frame)
    return frames[:_MAX_FRAMES]


def names_in(frames: list[FrameType]) -> Names:
    """Of the variables, and of the entries in small dicts such as `{"train": …, "val": …}`."""
    found: Names = {}
    for frame in frames:
        for name, value in _variables(frame, with_globals=True):
            entries = dict.items(value) if type(value) is dict and len(value) <= _MAX_ITEMS else ()
            for label, named in ((name, value), *entries):
                if type(label) is str and (split := metric_names.meaning(label).split) and _is_data(named):
                    found.setdefault(id(named), set()).add(split)
    return found


def variables_around() -> Iterator[tuple[str, Any]]:
    """Of the user's frames around this call, the outermost first."""
    for frame in reversed(scripts_frames()):
        yield from _variables(frame, with_globals=False)


def of_objects(names: Names, values: Collection[Any]) -> frozenset[str]:
    return frozenset(split for value in values for split in names.get(id(value), ()))


def in_hand(names: Names, frame: FrameType) -> frozenset[str]:
    """What a frame works on: it holds a string such as "val", or named data under another name."""
    found: set[str] = set()
    for name, value in _variables(frame, with_globals=False):
        if type(value) is str and len(value) <= _MAX_WORD_LENGTH:
            split, other_words = metric_names.meaning(value)
            found.update([split] if split and not other_words else [])
        elif id(value) in names and not metric_names.meaning(name).split:
            found |= names[id(value)]
    return frozenset(found)


def _variables(frame: FrameType, *, with_globals: bool) -> Iterator[tuple[str, Any]]:
    is_module = frame.f_code.co_name == "<module>"
    if not is_module:
        yield from variables_of(frame)
    if is_module or with_globals:
        used = itertools.islice(frame.f_code.co_names, _MAX_GLOBALS)
        yield from ((name, frame.f_globals[name]) for name in used if name in frame.f_globals)


def _is_data(value: Any) -> bool:
    """A number, such as `val_loss` or `train_size`, may be the very object that another variable holds."""
    return value is not None and not objects.is_a(value, (int, float, str))
