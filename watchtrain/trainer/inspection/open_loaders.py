"""How long the loaders and progress bars in use are, and how far each loader is. It keeps none alive."""

import itertools
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from watchtrain.common import user_code
from watchtrain.trainer.inspection import loaders, objects

_MAX_LOADERS = 16
_MAX_BARS = 16

Progress = tuple[int | None, int]  # a loader's length, and the batches that it has given in this pass


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = weakref.ref(loader)
        self.iterator: weakref.ref[Any] | None = None  # of the latest pass
        self.opened_at = (0, 0)  # the id of a function's code, and a line
        self._length = loaders.LoaderLength(loader)
        self._batches: int | None = None

    def progress(self) -> Progress:
        iterator = self.iterator and self.iterator()
        fetched = objects.instance_dict(iterator).get("_num_yielded")
        if type(fetched) is not int:
            return self._batches, 0
        self._batches = self._length.batches(iterator) or self._batches
        return self._batches, fetched


class OpenLoaders:
    def __init__(self) -> None:
        self._by_id: dict[int, _Loader] = {}  # the latest opened last
        self._opening: _Loader | None = None

    def note_opening(self, loader: Any) -> None:
        known = self._by_id.pop(id(loader), None)
        self._opening = known if known and known.loader() is loader else _Loader(loader)
        self._opening.opened_at = _opening_line()
        self._by_id[id(loader)] = self._opening
        if len(self._by_id) > _MAX_LOADERS:
            del self._by_id[next(iter(self._by_id))]

    def note_opened(self, iterator: Any) -> None:
        if self._opening and iterator is not None:
            self._opening.iterator = weakref.ref(iterator)
        self._opening = None

    def progress_of(self, value: Any) -> Progress | None:
        """None for anything but a loader that has been opened."""
        known = self._by_id.get(id(value))
        return known.progress() if known and known.loader() is value else None

    def opened_in(self, frame: FrameType) -> Iterator[tuple[int, Progress]]:
        """By line, for a loader that no variable holds."""
        for known in self._by_id.values():
            if known.opened_at[0] == id(frame.f_code):
                yield known.opened_at[1], known.progress()


def lengths_in_bars() -> dict[int, int]:
    """tqdm has asked the things that it goes over for their lengths, which we may not. By their ids."""
    module = sys.modules.get("tqdm.std")
    bar_class = vars(module).get("tqdm") if module else None
    bars = objects.members(bar_class).get("_instances") if isinstance(bar_class, type) else None
    references = list(bars.data) if type(bars) is weakref.WeakSet else []  # type: ignore[attr-defined]
    fields = [objects.instance_dict(held()) for held in itertools.islice(references, _MAX_BARS)]
    return {
        id(bar["iterable"]): bar["total"]
        for bar in fields
        if bar.get("iterable") is not None and type(bar.get("total")) is int and 0 < bar["total"] < 2**53
    }


def _opening_line() -> tuple[int, int]:
    for frame in user_code.outward(sys._getframe(1)):
        module = dict.get(frame.f_globals, "__name__")
        if type(module) is not str or module.partition(".")[0] not in ("watchtrain", "torch", "tqdm"):
            return id(frame.f_code), frame.f_lineno
    return 0, 0
