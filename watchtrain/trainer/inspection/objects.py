"""Reads the script's objects without running any of their code.

`isinstance`, `len`, iteration and `getattr` can all end up in a method or a property of the script's.
So objects are told apart by their real type, and read through the built-in types' own methods.
"""

import contextlib
import itertools
import types
from collections.abc import Iterator
from typing import Any

_BUILT_IN_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def is_a(value: Any, kind: Any) -> bool:
    return issubclass(type(value), kind)


def bases(cls: type) -> tuple[type, ...]:
    found: tuple[type, ...] = type.__dict__["__mro__"].__get__(cls)
    return found


def members(cls: type) -> Any:
    """What a class itself defines."""
    return type.__dict__["__dict__"].__get__(cls)


def class_name(cls: type) -> str:
    name: str = type.__dict__["__name__"].__get__(cls)
    return name


def module_name(cls: type) -> str:
    name = type.__dict__["__module__"].__get__(cls)
    return name if type(name) is str else ""


def instance_dict(value: Any) -> dict[str, Any]:
    """The object's own dict, which is not to be changed; an empty one if it has none."""
    for base in bases(type(value)):
        descriptor = members(base).get("__dict__")
        if type(descriptor) in _BUILT_IN_DESCRIPTORS:
            found = descriptor.__get__(value)
            return found if type(found) is dict else {}
    return {}


def attributes(value: Any, limit: int) -> list[tuple[Any, Any]]:
    """The names and values of an object's first attributes, slots included."""
    return list(itertools.islice(itertools.chain(_slots(value), instance_dict(value).items()), limit))


def _slots(value: Any) -> Iterator[tuple[str, Any]]:
    for base in bases(type(value)):
        if "__slots__" in members(base):
            for name, slot in members(base).items():
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):  # it has not been set
                        yield name, slot.__get__(value)
