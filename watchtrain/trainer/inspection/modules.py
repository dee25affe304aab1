"""Walks torch's modules and optimizers. `parameters()` and its kin may be the script's own methods."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from watchtrain.trainer.inspection import objects

# A layer takes about a microsecond to visit. Only mixtures of many experts have more.
_MAX_LAYERS = 5000
_MAX_PARAMETERS = 10_000


def fields(module: Any) -> dict[str, Any]:
    """A module's or an optimizer's attributes, past its `__getattr__`."""
    found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return found


def is_training(module: Any) -> bool:
    mode = fields(module).get("training")
    return bool(module.training if mode is None else mode)  # TorchScript keeps it in its compiled module


def layers(model: Any) -> Iterator[tuple[str, Any]]:
    """The model and the modules in it, each with the prefix of its parameters' names."""
    queue = [("", model)]
    for prefix, layer in queue:
        yield prefix, layer
        children = itertools.islice(fields(layer)["_modules"].items(), max(_MAX_LAYERS - len(queue), 0))
        queue += [(f"{prefix}{name}.", child) for name, child in children if child is not None]


def named_parameters(model: Any) -> Iterator[tuple[str, Any]]:
    for prefix, layer in layers(model):
        for name, parameter in fields(layer)["_parameters"].items():
            if parameter is not None:
                yield prefix + name, parameter


def groups(optimizer: Any) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = object.__getattribute__(optimizer, "__dict__").get("param_groups") or []
    return found


def parameters_of(optimizer: Any) -> Iterator[Any]:
    every = itertools.chain.from_iterable(group["params"] for group in groups(optimizer))
    return itertools.islice(every, _MAX_PARAMETERS)


def first_parameter(optimizer: Any) -> Any:
    for group in groups(optimizer):
        for parameter in group["params"]:
            return parameter
    return None


def holds_weights(optimizer: Any) -> bool:
    """Not so one that optimizes an input, as an attack or a style transfer does."""
    return objects.is_a(first_parameter(optimizer), sys.modules["torch"].nn.Parameter)


def has_gradient(optimizer: Any, limit: int = _MAX_PARAMETERS) -> bool:
    """Whether one of the last `limit` parameters of a group has one. Frozen layers usually come first."""
    for group in groups(optimizer):
        for parameter in itertools.islice(reversed(group["params"]), limit):
            if parameter.grad is not None:
                return True
    return False


def learning_rate(optimizer: Any) -> Any:
    """The first group's. A frozen first group must not make the whole run's rate look like zero."""
    rate = groups(optimizer)[0].get("lr")
    if isinstance(rate, (int, float)) and not rate:
        return max(group["lr"] for group in groups(optimizer) if isinstance(group.get("lr"), (int, float)))
    return rate


def name_of(module: Any) -> str:
    """Its class's name; that of the model inside, if it is compiled."""
    inner = dict(itertools.islice(fields(module).get("_modules", {}).items(), 1))
    return objects.class_name(type(inner.get("_orig_mod", module)))
