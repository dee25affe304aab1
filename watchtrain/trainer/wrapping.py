"""What `Watch.wrap` returns: the iterable as it was, with its fetches timed."""

import opcode
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from watchtrain.trainer.loaders import describe_loader
from watchtrain.trainer.passes import Pass
from watchtrain.trainer.recorder import Recorder

Item = TypeVar("Item")
_LOOP_OPCODES = {opcode.opmap.get(name) for name in ("FOR_ITER", "SEND", "YIELD_FROM")}


class _Proxy:
    _source: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies are the bare source."""
        return next, (iter([self._source]),)


class _WithLength(_Proxy):
    def __len__(self) -> int:
        return len(self._source)

    def __bool__(self) -> bool:
        return bool(self._source)


class _Batches(_Proxy, Generic[Item]):
    """Not a generator, which could not go on after its source raised, as a DataLoader can."""

    def __init__(self, source: Iterator[Item], current: Pass) -> None:
        self._source, self._pass = source, current

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        if phase := self._pass.phase:
            caller = sys._getframe().f_back
            phase.by_hand = not caller or caller.f_code.co_code[caller.f_lasti] not in _LOOP_OPCODES
        batch: Item = self._pass.fetch(next, self._source)
        return batch

    def __del__(self) -> None:
        self._pass.close()


class _SizedBatches(_WithLength, _Batches[Item]):
    pass


class Wrapped(_Proxy, Generic[Item]):
    """Can be iterated again and again, and has its source's attributes."""

    def __init__(self, source: Iterable[Item], recorder: Recorder, phase: str | None) -> None:
        self._source, self._recorder, self._phase = source, recorder, phase
        self._by_hand: Iterator[Item] | None = None

    def __iter__(self) -> Iterator[Item]:
        current = Pass(self._recorder, self._phase)
        iterator = current.open(iter, self._source)
        describe_loader(self._recorder, self._source, self._phase or self._recorder.phase)
        return (_SizedBatches if isinstance(iterator, Sized) else _Batches)(iterator, current)

    def __next__(self) -> Item:
        if self._by_hand is None:
            self._by_hand = iter(self)
        return next(self._by_hand)


class _SizedWrapped(_WithLength, Wrapped[Item]):
    pass


def wrap(source: Iterable[Item], recorder: Recorder, phase: str | None) -> Wrapped[Item]:
    return (_SizedWrapped if isinstance(source, Sized) else Wrapped)(source, recorder, phase)
