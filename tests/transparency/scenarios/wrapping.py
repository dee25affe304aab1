"""What `wrap` returns behaves the same whether watchtrain is enabled or disabled."""

import asyncio
import collections.abc
import contextlib
import copy
import operator
import pickle

from torch.utils.data import DataLoader

from .registry import scenario

_WAYS = ("disabled", "api")


class OnlyIterable:
    def __iter__(self):
        return iter([1, 2, 3])


class OnlyIndexed:
    def __getitem__(self, index):
        return [1, 2, 3][index]


class Callable(OnlyIterable):
    def __call__(self, epoch):
        return [epoch]


class Asynchronous:
    async def __aiter__(self):
        for item in (1, 2, 3):
            yield item


class Opened(OnlyIterable):
    def __enter__(self):
        return self

    def __exit__(self, *error):
        print("closed")


def _echo():
    with contextlib.suppress(KeyError):
        received = yield 1
        yield received
    yield 3


async def _asynchronous_generator():
    yield 1


_SOURCES = {
    "list": lambda: [1, 2, 3],
    "empty list": list,
    "tuple": lambda: (1, 2, 3),
    "range": lambda: range(3),
    "dict": lambda: {"a": 1, "b": 2},
    "set": lambda: {1, 2},
    "iterator": lambda: iter([1, 2, 3]),
    "generator": _echo,
    "loader": lambda: DataLoader([1, 2, 3]),
    "loader's iterator": lambda: iter(DataLoader([1, 2, 3])),
    "only iterable": OnlyIterable,
    "only indexed": OnlyIndexed,
    "callable": Callable,
    "context manager": Opened,
    "asynchronous": Asynchronous,
    "asynchronous generator": _asynchronous_generator,
}


def _try_on_every_source(watch, **operations):
    """An error's message may name the wrapper's type, so only the error's type counts."""
    for name, operation in operations.items():
        for kind, make in _SOURCES.items():
            try:
                result = operation(watch.wrap(make()))
            except Exception as error:
                result = type(error).__name__
            print(f"{name}, {kind}: {result}")
            watch.step(1.0)


@scenario(ways=_WAYS)
def iteration(watch):
    _try_on_every_source(
        watch,
        twice=lambda wrapped: [list(wrapped), list(wrapped)],
        resumed=lambda wrapped: [next(iter(wrapped)), next(iter(wrapped))],
        is_its_own_iterator=lambda wrapped: iter(wrapped) is wrapped,
    )


@scenario(ways=_WAYS)
def next_item(watch):
    _try_on_every_source(watch, next=next, next_and_rest=lambda wrapped: [next(wrapped), *wrapped])


@scenario(ways=_WAYS)
def length_and_truth(watch):
    _try_on_every_source(
        watch, len=len, bool=bool, hint=operator.length_hint, of_iterator=lambda wrapped: len(iter(wrapped))
    )


@scenario(ways=_WAYS)
def reverse(watch):
    _try_on_every_source(watch, reversed=lambda wrapped: list(reversed(wrapped)))


@scenario(ways=_WAYS)
def instance_checks(watch):
    abstract = [
        "Iterable",
        "Iterator",
        "Generator",
        "Sized",
        "Reversible",
        "Sequence",
        "Mapping",
        "Hashable",
        "AsyncIterable",
    ]
    kinds = [DataLoader, list, dict, *(getattr(collections.abc, name) for name in abstract)]

    def matches(wrapped):
        # To time a loop over a sequence that has only `__getitem__`, its proxy needs `__iter__`.
        excused = collections.abc.Iterable if isinstance(wrapped, OnlyIndexed) else None
        return [kind.__name__ for kind in kinds if isinstance(wrapped, kind) and kind is not excused]

    _try_on_every_source(watch, isinstance=matches)


@scenario(ways=_WAYS)
def calling(watch):
    _try_on_every_source(watch, callable=callable, call=lambda wrapped: wrapped(7))


@scenario(ways=_WAYS)
def items(watch):
    _try_on_every_source(
        watch,
        get=lambda wrapped: wrapped[0],
        contains=lambda wrapped: 1 in wrapped,
        assign=lambda wrapped: [operator.setitem(wrapped, 0, 9), list(wrapped)],
        delete=lambda wrapped: [operator.delitem(wrapped, 0), list(wrapped)],
    )


@scenario(ways=_WAYS)
def attributes(watch):
    _try_on_every_source(
        watch,
        get=lambda wrapped: wrapped.batch_size,
        assign=lambda wrapped: [setattr(wrapped, "epoch", 2), wrapped.epoch],
        delete=lambda wrapped: [setattr(wrapped, "epoch", 2), delattr(wrapped, "epoch")],
    )


@scenario(ways=_WAYS)
def generator_methods(watch):
    def delegate(wrapped):
        def outer():
            yield from wrapped

        generator = outer()
        return [next(generator), generator.send("sent")]

    _try_on_every_source(
        watch,
        send=lambda wrapped: [next(wrapped), wrapped.send("sent"), *wrapped],
        throw=lambda wrapped: [next(wrapped), wrapped.throw(KeyError())],
        close=lambda wrapped: [next(wrapped), wrapped.close(), *wrapped],
        delegate=delegate,
    )


@scenario(ways=_WAYS)
def async_for(watch):
    async def collect(wrapped):
        return [item async for item in wrapped]

    _try_on_every_source(watch, async_for=lambda wrapped: asyncio.run(collect(wrapped)))


@scenario(ways=_WAYS)
def with_statement(watch):
    def use(wrapped):
        with wrapped as entered:
            return list(entered)

    _try_on_every_source(
        watch, use=use, is_one=lambda wrapped: isinstance(wrapped, contextlib.AbstractContextManager)
    )


@scenario(ways=_WAYS)
def copies(watch):
    _try_on_every_source(
        watch,
        copy=lambda wrapped: list(copy.copy(wrapped)),
        deepcopy=lambda wrapped: list(copy.deepcopy(wrapped)),
        pickle=lambda wrapped: list(pickle.loads(pickle.dumps(wrapped))),
    )


@scenario(ways=_WAYS)
def operators_and_text(watch):
    _try_on_every_source(
        watch,
        equals=lambda wrapped: wrapped == [1, 2, 3],
        add=lambda wrapped: operator.add(wrapped, [4]),
        repr=repr,
    )


@scenario(ways=_WAYS)
def phase_that_is_no_text(watch):
    class Unprintable:
        def __str__(self):
            raise RuntimeError("printed")

    print(list(watch.wrap([1, 2], phase=Unprintable())))
    watch.step(1.0)
