"""Reads the numbers and lengths that a running function's code names, such as `args.epochs`.

It runs none of the script's code, visits a bounded number of objects, and keeps nothing.
"""

import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from watchtrain.common import user_code
from watchtrain.records.progress import Scope, loader_at
from watchtrain.trainer.inspection import objects, schedules
from watchtrain.trainer.inspection.frame_variables import variables_of
from watchtrain.trainer.inspection.open_loaders import OpenLoaders, Progress, lengths_in_bars

# timm's train.py, which is among the largest scripts in use, needs about 450 for all its frames.
_MAX_VALUES = 1000
_MAX_ENTRIES = 400  # of one dict or object; timm's arguments are 180
_MAX_NAMES = 2000
_MAX_GROUPED = 8
_MAX_CLASSES = 4096
_MAX_DEPTH = 3  # as in `self.config.training.epochs`
_MAX_WRAPPERS = 3  # around a loader, such as a progress bar around a prefetcher
_MAX_WRAPPER_FIELDS = 16
_FUNCTION_FLAG = 1  # `inspect.CO_OPTIMIZED`: the variables are in the frame, not in a dict
_LIMIT = 2**53
_CONTAINERS: tuple[Any, ...] = (list, tuple, dict, deque)
_IGNORED = frozenset((str, bytes, types.FunctionType, types.MethodType, types.BuiltinFunctionType))

# By the class's id, with its name in case the id is used again. Keeping the class would keep it alive.
_kinds: dict[tuple[int, str], str] = {}


class ValueReader:
    """Serves one look at the stack, whose frames share its limit."""

    def __init__(self, loaders: OpenLoaders, model: Any, updates: int) -> None:
        self._loaders = loaders
        self._stated_lengths = lengths_in_bars()
        self._model = model
        self._updates = updates
        self._values_left = _MAX_VALUES

    def read(self, frame: types.FrameType, scope: Scope) -> None:
        """Fills in the scope. The frame must be one of the calling thread's own."""
        code = frame.f_code
        used = code.co_names[:_MAX_NAMES]
        names = {*used, *_strings_in(code.co_consts[:_MAX_NAMES])}
        roots = {name: dict.get(frame.f_globals, name, b"") for name in used}
        if code.co_flags & _FUNCTION_FLAG:
            roots.update(variables_of(frame))
        for line, progress in self._loaders.opened_in(frame):
            _note_progress(scope, loader_at(line), progress)
        level = list(roots.items())
        scope.values.update((name, text) for name, text in level if type(text) is str and text in names)
        for _ in range(_MAX_DEPTH + 1):
            level = [entry for entry in level if type(entry[1]) not in _IGNORED][: self._values_left]
            self._values_left -= len(level)
            level = [
                (f"{path}.{name}", part)
                for path, value in level
                for name, part in self._note(scope, path, value)
                if type(name) is str and name in names
            ]

    def _note(self, scope: Scope, path: str, value: Any) -> Iterable[tuple[Any, Any]]:
        """Returns the value's own parts, by name."""
        cls = type(value)
        if cls is int or cls is float:
            if value == value:  # records hold no NaN, and no infinity either
                scope.values[path] = max(min(value, _LIMIT), -_LIMIT)
            return ()
        if cls is bool or value is None:
            scope.values[path] = value
            return ()
        try:
            return self._note_object(scope, path, value, _kind_of(cls))
        except (RuntimeError, ValueError, OverflowError, TypeError, AttributeError):
            return ()  # a nested tensor has no shape, and another thread may change a dict

    def _note_object(self, scope: Scope, path: str, value: Any, kind: str) -> Iterable[tuple[Any, Any]]:
        if kind == "module":
            file = vars(value).get("__file__")
            return _entries(vars(value)) if type(file) is str and user_code.is_own(file) else ()
        if kind == "class":
            return _class_entries(value)
        if kind == "integer":
            return self._note(scope, path, int(value))
        if kind == "range":
            if max(abs(value.start), abs(value.stop), abs(value.step)) < _LIMIT:
                scope.ranges[path] = value.start, value.stop, value.step
            return ()
        if kind in ("tensor", "array"):
            scope.shapes[path] = _shape(value, kind)
            return ()
        if kind == "container":
            return _note_container(scope, path, value)
        if id(value) in self._stated_lengths:
            scope.shapes[path] = (self._stated_lengths[id(value)],)
        own = objects.instance_dict(value)
        if value is self._model:
            scope.models.append(path)
        elif kind == "bar":
            self._note_bar(scope, path, own)
        elif kind == "sized":
            self._note_loader(scope, path, value, _MAX_WRAPPERS)
        elif kind == "config":
            return _config_entries(own)
        elif ("optimizer" in own or "optimizers" in own) and (
            counter := schedules.counter_of(value, self._updates)
        ):
            scope.counters[path] = counter
        parts = _entries(own) if own else objects.attributes(value, _MAX_ENTRIES)
        return _class_entries(type(value)) + parts if kind == "own" else parts

    def _note_bar(self, scope: Scope, path: str, bar: dict[str, Any]) -> None:
        total: Any = bar.get("total")
        done = bar.get("n")
        iterable = bar.get("iterable")
        if type(iterable) is range:
            self._note(scope, path, iterable)
        elif iterable is not None:
            self._note_loader(scope, path, iterable, _MAX_WRAPPERS)
        if type(total) in (int, float) and 0 < total < _LIMIT:
            scope.shapes.setdefault(path, (int(total),))
            # A bar that is iterated over updates its count only when it is drawn.
            if iterable is None and type(done) is int and abs(done) < _LIMIT:
                scope.counters[path] = "bar", done, int(total)

    def _note_loader(self, scope: Scope, path: str, value: Any, depth: int) -> bool:
        """An object with a length that holds a loader, such as a prefetcher, stands for that loader."""
        if progress := self._loaders.progress_of(value):
            _note_progress(scope, path, progress)
            return True
        if not depth or _kind_of(type(value)) != "sized":
            return False
        parts = itertools.islice(objects.instance_dict(value).values(), _MAX_WRAPPER_FIELDS)
        plain = (part for part in parts if objects.module_name(type(part)) != "builtins")
        return any(self._note_loader(scope, path, part, depth - 1) for part in plain)


def _note_progress(scope: Scope, path: str, progress: Progress) -> None:
    length, fetched = progress
    scope.fetched[path] = fetched
    if length:
        scope.shapes.setdefault(path, (length,))


def _strings_in(constants: tuple[Any, ...]) -> list[str]:
    """Those in tuples too, as `for phase in ("train", "val")` has them."""
    grouped = [part for group in constants if type(group) is tuple for part in group[:_MAX_GROUPED]]
    return [text for text in (*constants, *grouped) if type(text) is str]


def _kind_of(cls: type) -> str:
    key = id(cls), objects.class_name(cls)
    if key not in _kinds:
        if len(_kinds) >= _MAX_CLASSES:
            _kinds.clear()
        _kinds[key] = _classify(cls)
    return _kinds[key]


def _classify(cls: type) -> str:
    if cls is types.ModuleType:
        return "module"
    if cls is range:
        return "range"
    if issubclass(cls, type):
        return "class"
    if issubclass(cls, _CONTAINERS):
        return "container"
    bases = objects.bases(cls)
    names = {(objects.module_name(base).partition(".")[0], objects.class_name(base)) for base in bases}
    if ("torch", "Tensor") in names:
        return "tensor"
    if ("numpy", "ndarray") in names:
        return "array"
    if ("numpy", "integer") in names and objects.module_name(cls) == "numpy":
        return "integer"
    if ("tqdm", "tqdm") in names:
        return "bar"
    if ("omegaconf", "DictConfig") in names or ("ml_collections", "ConfigDict") in names:
        return "config"
    methods = [objects.members(base) for base in bases]
    if any("__iter__" in found for found in methods) and any("__len__" in found for found in methods):
        return "object" if ("torch", "Module") in names else "sized"
    return "own" if _is_own_class(cls) else "object"


def _is_own_class(cls: type) -> bool:
    name = objects.module_name(cls)
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return user_code.is_own(file) if type(file) is str else name == "__main__"


def _entries(mapping: Any) -> list[tuple[Any, Any]]:
    return list(itertools.islice(dict.items(mapping), _MAX_ENTRIES))


def _class_entries(cls: type) -> list[tuple[Any, Any]]:
    """Settings are often kept as a class's attributes. A subclass's come last, so that they win."""
    own = [objects.members(base) for base in reversed(objects.bases(cls)) if _is_own_class(base)]
    return [entry for members in own for entry in itertools.islice(members.items(), _MAX_ENTRIES)]


def _config_entries(own: dict[str, Any]) -> list[tuple[Any, Any]]:
    """OmegaConf, which Hydra uses, keeps each value in a node of its own."""
    content = own.get("_content", own.get("_fields"))
    entries = _entries(content) if type(content) is dict else []
    return [(name, objects.instance_dict(node).get("_val", node)) for name, node in entries]


def _shape(value: Any, kind: str) -> tuple[int, ...]:
    if kind == "array":
        return tuple(sys.modules["numpy"].ndarray.shape.__get__(value))
    if value._python_dispatch:  # its class may work out the shape with code of its own
        return ()
    return tuple(sys.modules["torch"]._C.TensorBase.size(value))


def _note_container(scope: Scope, path: str, value: Any) -> list[tuple[Any, Any]]:
    base = next(base for base in _CONTAINERS if objects.is_a(value, base))
    scope.shapes[path] = (base.__len__(value),)
    if base is dict:
        return _entries(value)
    fields = objects.members(type(value)).get("_fields") if base is tuple else None
    return list(zip(fields, tuple.__iter__(value), strict=False)) if type(fields) is tuple else []
