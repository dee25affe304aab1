"""Acts when the script imports a module, so that watchtrain never has to import it."""

import contextlib
import sys
from collections.abc import Callable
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
    # Another thread may be halfway through the import; its loader acts when that is done.
    if module is not None and not isinstance(getattr(spec, "loader", None), _Loader):
        action(module)
    else:
        _waiting.setdefault(name, []).append(action)
        if _FINDER not in sys.meta_path:
            sys.meta_path = [_FINDER, *sys.meta_path]
    return cancel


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
        for action in _waiting.pop(spec.name, ()):
            action(sys.modules.get(spec.name, module))


_FINDER = _Finder()
