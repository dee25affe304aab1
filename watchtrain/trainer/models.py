"""Which optimizers there are, and which modules they train. Nothing here keeps either alive."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Listener, ModelCall
from watchtrain.trainer.inspection import modules, objects

_MAX_REMEMBERED = 256


class Models(Listener):
    """It subscribes before the loop and the probes, which ask it."""

    subject = "the checks of the loop"

    def __init__(self) -> None:
        self.latest: Callable[[], Any] = lambda: None  # gives the model that the latest step ran first
        self._framework_model: Callable[[], Any] = lambda: None
        # By id, since a script's classes may define equality.
        self._optimizers: dict[int, tuple[weakref.ref[Any], Frame | None]] = {}
        self._trained: dict[int, tuple[weakref.ref[Any], bool]] = {}

    @property
    def optimizers(self) -> list[Any]:
        return [found for held, _ in list(self._optimizers.values()) if (found := held()) is not None]

    def on_optimizer_built(self, optimizer: Any) -> None:
        self.add(optimizer, self.built_at(optimizer) or users_line())

    def on_update(self, optimizer: Any) -> None:
        entry = self._optimizers.get(id(optimizer))
        if entry is None or entry[0]() is not optimizer:  # it was built before the hooks were there
            self.add(optimizer, None)

    def note_model(self, module: Any) -> None:
        if self.latest() is not module:
            self.latest = weakref.ref(module)

    def note_framework_model(self, module: Any) -> None:
        self._framework_model = weakref.ref(module)

    def owners(self) -> list[Any]:
        """Models that may hold variables of the user's, though no frame of a framework's loop names them."""
        return [model for model in (self._framework_model(), self.latest()) if model is not None]

    def built_at(self, optimizer: Any) -> Frame | None:
        entry = self._optimizers.get(id(optimizer))
        return entry[1] if entry and entry[0]() is optimizer else None

    def optimized(self) -> set[int]:
        """The ids of the parameters that some optimizer holds."""
        return {id(found) for optimizer in self.optimizers for found in modules.parameters_of(optimizer)}

    def is_trained(self, call: ModelCall) -> bool:
        """Not so a teacher, a target network or a frozen backbone."""
        entry = self._trained.get(id(call.module))
        if entry is None or entry[0]() is not call.module:
            optimized = self.optimized()
            is_trained = any(
                parameter.requires_grad and (not optimized or id(parameter) in optimized)
                for _, parameter in modules.named_parameters(call.module)
            )
            if len(self._trained) >= _MAX_REMEMBERED:
                self._trained.clear()
            entry = weakref.ref(call.module), is_trained
            self._trained[id(call.module)] = entry
        return entry[1]

    def optimizer_name(self) -> str | None:
        """The class of an optimizer that the script has built, even before the hooks were there."""
        for optimizer in self.optimizers:
            return objects.class_name(type(optimizer))
        classes = [sys.modules["torch"].optim.Optimizer]
        for found in classes:
            # torch marks a class's `step` when the first optimizer of that class is built.
            if getattr(objects.members(found).get("step"), "hooked", False):
                return objects.class_name(found)
            classes += type.__subclasses__(found)
        return None

    def add(self, optimizer: Any, built_at: Frame | None) -> None:
        if len(self._optimizers) >= _MAX_REMEMBERED:
            alive = [(key, entry) for key, entry in self._optimizers.items() if entry[0]() is not None]
            self._optimizers = dict(alive[-_MAX_REMEMBERED // 2 :])
        self._optimizers[id(optimizer)] = weakref.ref(optimizer), built_at
        # A module that was frozen may now be trained.
        self._trained = {key: entry for key, entry in self._trained.items() if entry[1]}
