"""What `Watch.wrap` returns: the iterable as it was, with its fetches timed.

With watchtrain disabled the script gets the iterable itself, and it must behave the same either way. So a
proxy has exactly the special methods that its source's type has, and calls none that the script did not.
"""

import functools
import opcode
import operator
import sys
from collections.abc import Callable
from typing import Any

from watchtrain.records.lifecycle import PassLength
from watchtrain.records.observations import Loader
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.inspection import loaders, objects, tensors
from watchtrain.trainer.passes import Pass, PassHistory

_LOOP_OPCODES = {opcode.opmap.get(name) for name in ("FOR_ITER", "SEND", "YIELD_FROM")}
_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_FORWARDED = (
    *("bool", "getitem", "setitem", "delitem", "contains", "reversed", "length_hint", "call"),
    *("exit", "aiter", "anext", "aenter", "aexit", "await", "fspath", "neg", "abs", "invert"),
    *("repr", "str", "format", "dir", "hash", "eq", "ne", "lt", "le", "gt", "ge"),
    *(f"{prefix}{name}" for name in _OPERATORS for prefix in ("", "r", "i")),
)


def wrap(source: Any, history: PassHistory, phase: str | None) -> Any:
    special = _special_methods(source)
    if special.isdisjoint(("__iter__", "__getitem__", "__next__")):
        return source
    return _proxy(source, special, _Wrapping(_Iterable(history, phase), is_iterable=True))


class _Iterable:
    """What is known of one wrapped iterable, over all its passes."""

    def __init__(self, history: PassHistory, phase: str | None) -> None:
        self._history = history
        self._phase = phase
        self.recorder = history.recorder
        self._loader: Loader | None = None
        self._length: loaders.LoaderLength | None = None
        self._subject = ""  # the phase of the latest pass; none for a built-in, which caches nothing
        self._batches: int | None = None

    def new_pass(self) -> Pass:
        return Pass(self._history, self._phase)

    def note_opened(self, source: Any) -> None:
        if objects.module_name(type(source)) != "builtins":
            self._subject = self._phase or self.recorder.phase
        if (loader := loaders.loader_in(source)) is not None:
            self._loader = loaders.settings_of(loader, self.recorder.outbox.rank, self._subject)
            self._length = loaders.LoaderLength(loader)
        self.note_length(self._batches)

    def note_first_batch(self, iterator: Any) -> None:
        if self._length and (batches := self._length.batches(iterator)):
            self.note_length(batches)

    def weigh(self, current: Pass, batch: Any) -> None:
        size = self._loader.batch_size if self._loader else None
        is_last = current.batches >= (self._batches or 0)
        current.weigh(loaders.samples_in_batch(tensors.leading_size(batch), size, is_last=is_last))

    def note_length(self, batches: int | None) -> None:
        self._batches = batches
        outbox = self.recorder.outbox
        if self._loader:
            outbox.post(self._loader._replace(batches=batches))
        elif self._subject and batches is not None:
            outbox.post(PassLength(outbox.rank, self._subject, batches))


class _Wrapping:
    """What one proxy stands for: the iterable, or an iterator that it gave. An iterable may be both."""

    def __init__(self, iterable: _Iterable, *, is_iterable: bool, current: Pass | None = None) -> None:
        self.iterable = iterable
        self.is_iterable = is_iterable
        self.current = current  # the pass that `next` on this proxy belongs to

    def replace_pass(self, current: Pass | None) -> None:
        if self.current:
            _guarded(self.current.close)
        self.current = current


class _Proxy:
    """Subclasses add the special methods. Its own attributes have names that no source has."""

    __slots__ = ("__weakref__", "_watchtrain_source", "_watchtrain_wrapping")
    _watchtrain_source: Any
    _watchtrain_wrapping: _Wrapping

    def __getattr__(self, name: str) -> Any:
        return getattr(self._watchtrain_source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._watchtrain_source, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._watchtrain_source, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this, so `accelerator.prepare` still sees a DataLoader."""
        return self._watchtrain_source.__class__  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickles and deep copies are of the bare source."""
        return operator.getitem, ([self._watchtrain_source], 0)

    def __copy__(self) -> Any:
        return sys.modules["copy"].copy(self._watchtrain_source)

    def __del__(self) -> None:
        self._watchtrain_wrapping.replace_pass(None)


def _iter(self: _Proxy) -> Any:
    source = self._watchtrain_source
    wrapping = self._watchtrain_wrapping
    current = _guarded(wrapping.iterable.new_pass) if wrapping.is_iterable else None
    if current is None:
        iterator = iter(source)
        return self if iterator is source else iterator
    wrapping.replace_pass(None)
    began = _guarded(current.begin_fetch)
    try:
        iterator = iter(source)
    finally:
        _guarded(wrapping.iterable.note_opened, source)
        _guarded(current.end_opening, began)
    if iterator is source:
        wrapping.replace_pass(current)
        return self
    inner = _Wrapping(wrapping.iterable, is_iterable=False, current=current)
    return _proxy(iterator, _special_methods(iterator), inner)


def _next(self: _Proxy) -> Any:
    """Not a generator, which could not go on after its source raised, as a DataLoader can."""
    source = self._watchtrain_source
    wrapping = self._watchtrain_wrapping
    if wrapping.current is None:
        wrapping.replace_pass(wrapping.iterable.new_pass())
    current: Any = wrapping.current
    began = None
    try:
        began = current.begin_fetch(by_hand=current.phase is not None and not _is_called_by_a_loop())
    except Exception as fault:
        warn_of_fault(fault)
    try:
        batch = next(source)
    except BaseException as error:
        _guarded(_end_without_batch, wrapping.iterable, current, began, type(error))
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise
    try:
        current.end_fetch(began, gave_batch=True)
        if current.batches == 1:
            wrapping.iterable.note_first_batch(source)
        if current.phase or wrapping.iterable.recorder.evaluating:
            wrapping.iterable.weigh(current, batch)
    except Exception as fault:
        warn_of_fault(fault)
    return batch


def _end_without_batch(iterable: _Iterable, current: Pass, began: float | None, error: type) -> None:
    current.end_fetch(began, gave_batch=False)
    if issubclass(error, StopIteration):
        iterable.note_length(current.batches)
        current.close(exhausted=True)


def _is_called_by_a_loop() -> bool:
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_code[caller.f_lasti] in _LOOP_OPCODES


def _len(self: _Proxy) -> int:
    length = len(self._watchtrain_source)
    if self._watchtrain_wrapping.is_iterable:
        _guarded(self._watchtrain_wrapping.iterable.note_length, length)
    return length


def _enter(self: _Proxy) -> Any:
    entered = self._watchtrain_source.__enter__()
    return self if entered is self._watchtrain_source else entered


def _reflected_add(self: _Proxy, other: Any) -> Any:
    """A list adds only real lists, and has no `__radd__` to forward to."""
    return other + self._watchtrain_source


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(self: _Proxy, /, *args: Any, **kwargs: Any) -> Any:
        source = self._watchtrain_source
        bare = [arg._watchtrain_source if objects.is_a(arg, _Proxy) else arg for arg in args]
        return getattr(type(source), name)(source, *bare, **kwargs)

    return forward


_METHODS: dict[str, Any] = {f"__{name}__": _forwarder(f"__{name}__") for name in _FORWARDED}
_METHODS |= {"__iter__": _iter, "__next__": _next, "__len__": _len, "__enter__": _enter}


def _special_methods(source: Any) -> frozenset[str]:
    """A class that sets one to None, as `list` does with `__hash__`, does not have it."""
    found: dict[str, Any] = {}
    for base in reversed(objects.bases(type(source))):
        members = objects.members(base)
        found |= {name: members[name] for name in members.keys() & _METHODS.keys()}
    return frozenset(name for name, method in found.items() if method is not None)


@functools.lru_cache(maxsize=256)
def _proxy_class(special: frozenset[str]) -> type:
    methods = {"__slots__": (), "__hash__": None} | {name: _METHODS[name] for name in special}
    if "__getitem__" in special:  # Python iterates over such a sequence too, and that is to be timed
        methods["__iter__"] = _iter
    if "__add__" in special:
        methods.setdefault("__radd__", _reflected_add)
    return type("Wrapped", (_Proxy,), methods)


def _proxy(source: Any, special: frozenset[str], wrapping: _Wrapping) -> Any:
    proxy: Any = object.__new__(_proxy_class(special))
    object.__setattr__(proxy, "_watchtrain_source", source)
    object.__setattr__(proxy, "_watchtrain_wrapping", wrapping)
    return proxy


def _guarded(call: Callable[..., Any], *args: Any) -> Any:
    try:
        return call(*args)
    except Exception as error:
        warn_of_fault(error)
        return None
