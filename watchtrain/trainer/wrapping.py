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
    """A script must do the same whether or not it is watched, and unwatched it gets the source itself."""

    _source: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._source, name, value)

    def __enter__(self) -> Any:
        entered = self._source.__enter__()
        return self if entered is self._source else entered

    def __exit__(self, *error: object) -> Any:
        return self._source.__exit__(*error)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies are the bare source."""
        return next, (iter([self._source]),)


class _WithLength(_Proxy):
    def __len__(self) -> int:
        return len(self._source)

    def __bool__(self) -> bool:
        return bool(self._source)

    def __getitem__(self, key: Any) -> Any:
        return self._source[key]

    def __contains__(self, item: object) -> bool:
        return item in self._source


class _Batches(_Proxy, Generic[Item]):
    """Not a generator, which could not go on after its source raised, as a DataLoader can."""

    _pass: Pass

    def __init__(self, source: Iterator[Item], current: Pass) -> None:
        vars(self).update(_source=source, _pass=current)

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

    _recorder: Recorder
    _phase: str | None
    _by_hand: Iterator[Item] | None = None

    def __init__(self, source: Iterable[Item], recorder: Recorder, phase: str | None) -> None:
        vars(self).update(_source=source, _recorder=recorder, _phase=phase)

    def __iter__(self) -> Iterator[Item]:
        current = Pass(self._recorder, self._phase)
        iterator = current.open(iter, self._source)
        describe_loader(self._recorder, self._source, self._phase or self._recorder.phase)
        return (_SizedBatches if isinstance(iterator, Sized) else _Batches)(iterator, current)

    def __next__(self) -> Item:
        batches = self._by_hand
        if batches is None:
            batches = vars(self)["_by_hand"] = iter(self)
        return next(batches)


class _SizedWrapped(_WithLength, Wrapped[Item]):
    pass


def wrap(source: Iterable[Item], recorder: Recorder, phase: str | None) -> Wrapped[Item]:
    return (_SizedWrapped if isinstance(source, Sized) else Wrapped)(source, recorder, phase)
