"""Acts when the script imports a module, so that watchtrain never has to import it."""

import contextlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]

_waiting: dict[str, list[Action]] = {}


def when_imported(name: str, action: Action) -> Callable[[], None]:
    """Acts at once if the module is there already. Returns a function that calls it off."""

    def cancel() -> None:
        with contextlib.suppress(KeyError, ValueError):
            _waiting[name].remove(action)
        if not any(_waiting.values()) and _FINDER in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not _FINDER]

    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    is_ours = isinstance(getattr(spec, "loader", None), _Loader)  # that loader acts when it is done
    is_unfinished = type(spec) in (ModuleSpec, _UnfinishedSpec) and getattr(spec, "_initializing", False)
    if module is not None and not is_ours and not is_unfinished:
        action(module)
        return cancel
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path = [_FINDER, *sys.meta_path]
    if spec and is_unfinished and not is_ours:
        spec.__class__ = _UnfinishedSpec
        _UnfinishedSpec.act_if_finished(spec)  # it may have ended just now
    return cancel


def _act(name: str) -> None:
    if (module := sys.modules.get(name)) is not None:
        for action in _waiting.pop(name, ()):
            action(module)


class _UnfinishedSpec(ModuleSpec):
    """Of a module that another thread is halfway through. importlib clears the flag when it has run."""

    _initializing: bool

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing":
            _UnfinishedSpec.act_if_finished(self)

    def act_if_finished(self) -> None:
        if not self._initializing:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            _act(self.name)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not _waiting.get(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None and hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for the real loader until the module has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        module.__loader__ = self._loader
        try:
            self._loader.exec_module(module)
        finally:
            spec.loader = self._loader
        _act(spec.name)


_FINDER = _Finder()
