"""Which modules are being trained. Nothing here keeps a model or an optimizer alive."""

import weakref
from collections.abc import Iterator
from typing import Any

from watchtrain.records.stacks import Frame

_MAX_REMEMBERED = 256


def nothing() -> Any:
    """Stands in for a weak reference to something that is not known yet."""


def parameters_of(optimizer: Any) -> Iterator[Any]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


class Models:
    def __init__(self) -> None:
        # By id, since a script's classes may define equality.
        self._optimizers: dict[int, tuple[weakref.ref[Any], Frame | None]] = {}
        self._trained: dict[int, tuple[weakref.ref[Any], bool]] = {}

    @property
    def optimizers(self) -> list[Any]:
        return [found for held, _ in list(self._optimizers.values()) if (found := held()) is not None]

    def knows(self, optimizer: Any) -> bool:
        entry = self._optimizers.get(id(optimizer))
        return entry is not None and entry[0]() is optimizer

    def add_optimizer(self, optimizer: Any, built_at: Frame | None) -> None:
        if len(self._optimizers) >= _MAX_REMEMBERED:
            self._optimizers = {key: entry for key, entry in self._optimizers.items() if entry[0]()}
        self._optimizers[id(optimizer)] = weakref.ref(optimizer), built_at
        self._trained = {key: entry for key, entry in self._trained.items() if entry[1]}

    def built_at(self, optimizer: Any) -> Frame | None:
        return self._optimizers[id(optimizer)][1] if self.knows(optimizer) else None

    def optimized(self) -> set[int]:
        """The ids of the parameters that some optimizer holds."""
        return {id(parameter) for optimizer in self.optimizers for parameter in parameters_of(optimizer)}

    def is_trained(self, module: Any) -> bool:
        """Not so a teacher, a target network or a frozen backbone."""
        entry = self._trained.get(id(module))
        if entry is None or entry[0]() is not module:
            optimized = self.optimized()
            trained = any(
                parameter.requires_grad and (not optimized or id(parameter) in optimized)
                for parameter in module.parameters()
            )
            if len(self._trained) >= _MAX_REMEMBERED:
                self._trained.clear()
            entry = self._trained[id(module)] = weakref.ref(module), trained
        return entry[1]
