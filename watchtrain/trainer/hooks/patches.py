"""Puts hooks into other libraries and takes them out again. A hook's fault never reaches the caller."""

import functools
from collections.abc import Callable
from typing import Any

from watchtrain.trainer.faults import warn_of_fault, warn_once
from watchtrain.trainer.hooks import imports

Function = Callable[..., Any]
FAILED = object()  # what `after` is given for the result of a call that raised


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        # Wrappers call through these lists, so that a wrapper that someone has kept can be switched off.
        self._slots: list[list[Any]] = []
        self._wrappers: list[Function] = []
        self._hide: Callable[[Function], Function] | None = None
        self._in_one_graph: Callable[[], bool] | None = None

    def around(self, owner: Any, name: str, before: Function, after: Function | None = None) -> None:
        """`before` gets the call's arguments. Unless it returns None, `after` gets that and the result."""
        original, slots = getattr(owner, name), self._new_slots(before, after)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._in_one_graph is not None and self._in_one_graph():
                return original(*args, **kwargs)
            before, after = slots
            try:
                token = before and before(*args, **kwargs)
            except Exception as error:
                token = None
                warn_of_fault(error)
            if token is None or after is None:
                return original(*args, **kwargs)
            result = FAILED
            try:
                result = original(*args, **kwargs)
                return result
            finally:
                try:
                    after(token, result)
                except Exception as error:
                    warn_of_fault(error)

        self._put(owner, name, wrapper)

    def instead(self, owner: Any, name: str, call: Function) -> None:
        """`call` gets the original and the arguments, and guards itself."""
        original, slots = getattr(owner, name), self._new_slots(call)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return slots[0](original, *args, **kwargs) if slots[0] else original(*args, **kwargs)

        self._put(owner, name, wrapper)

    def register(self, register_hook: Function, hook: Function) -> None:
        """For torch's own hooks, whose registration returns a handle."""
        slots = self._new_slots(hook)

        def wrapper(*args: Any) -> None:
            if self._in_one_graph is not None and self._in_one_graph():
                return
            try:
                if slots[0]:
                    slots[0](*args)
            except Exception as error:
                warn_of_fault(error)

        self._wrappers.append(wrapper)
        self._undo.append(register_hook(wrapper).remove)

    def on_import(self, module: str, reading: str, patch: Callable[[Any], None]) -> None:
        """Call `patch` with a module, now or when the script imports it. If it fails, `reading` is lost."""

        def attempt(loaded: Any) -> None:
            try:
                patch(loaded)
            except Exception as error:
                warn_once(f"hook {reading}", f"cannot follow {reading} in this {module} ({error!r})")

        self._undo.append(imports.when_imported(module, attempt))

    def hide_from_compiler(self, dynamo: Any) -> None:
        """Have torch.compile treat each wrapper as if it were not there, and never trace a hook."""
        tracing = getattr(dynamo.symbolic_convert, "tls", None)

        @dynamo.assume_constant_result  # type: ignore[untyped-decorator]
        def in_one_graph() -> bool:
            """A hook would break the graph, which `fullgraph=True` forbids: its reading is given up."""
            return bool(getattr(getattr(tracing, "current_tx", None), "one_graph", False))

        if self._hide is None:
            self._hide, self._in_one_graph = dynamo.disable, in_one_graph
            self._wrappers.append(in_one_graph)
            for slots in self._slots:
                slots[:] = [call and dynamo.disable(call) for call in slots]
            for wrapper in self._wrappers:
                dynamo.eval_frame.skip_code(wrapper.__code__)

    def undo(self) -> None:
        for slots in self._slots:
            slots[:] = [None] * len(slots)
        while self._undo:
            self._undo.pop()()

    def _new_slots(self, *calls: Function | None) -> list[Any]:
        self._slots.append([self._hide(call) if self._hide and call else call for call in calls])
        return self._slots[-1]

    def _put(self, owner: Any, name: str, wrapper: Function) -> None:
        original, inherited = getattr(owner, name), name not in vars(owner)
        self._wrappers.append(wrapper)
        setattr(owner, name, functools.wraps(original)(wrapper))

        def restore() -> None:
            if vars(owner).get(name) is not wrapper:
                return  # another library has wrapped it since
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undo.append(restore)
