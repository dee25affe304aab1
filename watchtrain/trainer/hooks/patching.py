"""Puts hooks into other libraries and takes them out again. A hook's fault never reaches the caller."""

import functools
from collections.abc import Callable
from typing import Any

from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks import imports

Function = Callable[..., Any]


class Patches:
    def __init__(self, on_interrupt: Callable[[], None] = lambda: None) -> None:
        """`on_interrupt` is called when a signal cuts a `before` short, so that no `after` follows."""
        self._on_interrupt = on_interrupt
        self._undo: list[Callable[[], object]] = []
        # Wrappers call through these lists, so that a wrapper that someone has kept can be switched off.
        self._slots: list[list[Any]] = []
        self._wrappers: list[Function] = []
        self._hide: Callable[[Function], Function] | None = None
        self._in_one_graph: Callable[[], bool] | None = None

    def around(self, owner: Any, name: str, before: Function, after: Function | None = None) -> None:
        """`before` gets the call's arguments.

        Unless it returns None, `after` gets what it returned, the call's result, and the type of the
        call's exception or None.
        """
        original = getattr(owner, name)
        slots = self._new_slots(before, after)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._in_one_graph is not None and self._in_one_graph():
                return original(*args, **kwargs)
            before, after = slots
            token = None
            result = None
            failure = None
            in_original = False
            try:
                try:
                    token = before and before(*args, **kwargs)
                except Exception as fault:
                    warn_of_fault(fault)
                in_original = True
                result = original(*args, **kwargs)
                return result
            except BaseException as error:
                failure = type(error)
                if not in_original:
                    self._on_interrupt()
                # The script's traceback stays as it would be without this frame.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                if token is not None and after is not None:
                    try:
                        after(token, result, failure)
                    except Exception as fault:
                        warn_of_fault(fault)

        self._put(owner, name, wrapper)

    def tripwire(self, owner: Any, name: str, trip: Callable[..., bool]) -> None:
        """If `trip` returns True it has changed the patches, and the call is made anew through them."""
        original = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # If another library has wrapped this wrapper, calling anew would run its code twice.
            is_outermost = getattr(owner, name) is wrapper
            call = getattr(owner, name) if trip(*args, **kwargs) and is_outermost else original
            try:
                return call(*args, **kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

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
            except Exception as fault:
                warn_of_fault(fault)

        self._wrappers.append(wrapper)
        self._undo.append(register_hook(wrapper).remove)

    def on_import(self, module: str, subject: str, patch: Callable[[Any], None]) -> None:
        """Call `patch` with a module, now or when the script imports it. If it fails, `subject` is lost."""

        def attempt(loaded: Any) -> None:
            try:
                patch(loaded)
            except Exception as error:
                warn_of_fault(error, subject)

        self._undo.append(imports.when_imported(module, attempt))

    def hide_from_compiler(self, dynamo: Any) -> None:
        """Have torch.compile treat each wrapper as if it were not there, and never trace a hook."""
        tracing = getattr(dynamo.symbolic_convert, "tls", None)

        @dynamo.assume_constant_result  # type: ignore[untyped-decorator]
        def in_one_graph() -> bool:
            """A hook would break the graph, which `fullgraph=True` forbids: its reading is given up."""
            return bool(getattr(getattr(tracing, "current_tx", None), "one_graph", False))

        self._hide = dynamo.disable
        self._in_one_graph = in_one_graph
        for slots in self._slots:
            slots[:] = [call and dynamo.disable(call) for call in slots]
        for wrapper in (*self._wrappers, in_one_graph):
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
        original = getattr(owner, name)
        is_inherited = name not in vars(owner)
        wrapper.__code__ = _skipped_by_warnings(wrapper.__code__)
        self._wrappers.append(wrapper)
        setattr(owner, name, functools.wraps(original)(wrapper))

        def restore() -> None:
            if vars(owner).get(name) is not wrapper:
                return  # another library has wrapped it since
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undo.append(restore)


@functools.cache
def _skipped_by_warnings(code: Any) -> Any:
    """A library's warning should name the script's line, not our wrapper's.

    When `warnings` counts `stacklevel`, it passes over frames whose file's name has these two words.
    """
    return code.replace(co_filename=f"{code.co_filename} (importlib _bootstrap)")
