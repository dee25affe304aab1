"""Walks the user's variables, by the names that they wrote.

It runs none of their code, takes a bounded time whatever their size, and keeps nothing once it has ended.
"""

import contextlib
import itertools
import sys
import time
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from watchtrain.common import user_code
from watchtrain.records.observations import METER_METHODS
from watchtrain.trainer.inspection import graphs, objects, tensors
from watchtrain.trainer.inspection.frame_variables import variables_of

# "code" is a module, a class or a function, and "" anything that is not looked into. A "meter" is a library's
# object that the script can hand values to. It is searched only for graphs, which it never means to keep.
Kind = Literal[
    "tensor", "array", "bytes", "list", "tuple", "deque", "set", "dict", "object", "meter", "code", ""
]

MAX_SECONDS = 0.003
_MAX_DEPTH = 5
_MAX_ITEMS = 12  # a longer list holds data, not variables of its own
_MAX_ENTRIES = 200  # of one dict, object or module
_MAX_SCOPE_ENTRIES = 1000
_MAX_FRAMES = 32
_MAX_KEY_LENGTH = 40
_MAX_FILES = 4
_MAX_CLASSES = 4096
_MIN_GRAPH_NODES = 3
_FUNCTION_FLAG = 1  # `inspect.CO_OPTIMIZED`: the variables are in the frame, not in a dict
_BUILT_IN: tuple[tuple[type, Kind], ...] = (
    (list, "list"),
    (dict, "dict"),
    (tuple, "tuple"),
    (deque, "deque"),
    (set, "set"),
    (bytes, "bytes"),
    (bytearray, "bytes"),
)
_BASES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": deque, "set": set, "dict": dict}
# Library objects in which users keep things of their own.
_OPEN_CLASSES = frozenset(("Module", "Dataset", "DataLoader", "SimpleNamespace", "Namespace"))
_MAX_METER_ENTRIES = 24
_TORCH_FIELDS = frozenset(
    ("training", "_parameters", "_non_persistent_buffers_set", "sampler", "batch_sampler")
)

# By the class's id, with its name in case the id is used again. Keeping the class would keep it alive.
_kinds: dict[tuple[int, str], Kind] = {}


class Variable(NamedTuple):
    name: str  # such as `history['loss']`
    value: Any
    kind: Kind
    files: tuple[str, ...]  # of the user's code that may add to it


def kind_of(value: Any) -> Kind:
    cls = type(value)
    key = id(cls), objects.class_name(cls)
    kind = _kinds.get(key)
    if kind is None:
        if len(_kinds) >= _MAX_CLASSES:
            _kinds.clear()
        kind = _kinds.setdefault(key, _classify(cls))
    return kind


def length(value: Any, kind: Kind) -> int:
    size: int = _BASES[kind].__len__(value)
    return size


def newest(value: Any, kind: Kind, count: int) -> list[Any]:
    """A container's last items, the latest first."""
    if kind == "dict":
        items: Any = reversed(dict.values(value))
    elif kind in ("list", "deque"):
        items = _BASES[kind].__reversed__(value)
    else:
        items = _BASES[kind].__iter__(value)
    return list(itertools.islice(items, count))


def oldest(value: Any, kind: Kind) -> Any:
    return next(iter(dict.values(value)) if kind == "dict" else _BASES[kind].__iter__(value), None)


def walk(top: types.FrameType | None, selves: Iterable[Any] = ()) -> Iterator[Variable]:
    """Each object once, by its shortest name. The time that the caller takes counts too.

    `top` is a frame of the calling thread. `selves` are objects that their own methods call `self`.
    """
    deadline = time.thread_time() + MAX_SECONDS
    queue: deque[tuple[str, Any, int, tuple[str, ...]]] = deque()
    # What lies in modules, classes and functions is much, and seldom leaks. It gets one turn in four.
    later: deque[tuple[str, Any, int, tuple[str, ...]]] = deque()
    for file, scope in _scopes(top):
        queue += [(name, value, 0, (file,)) for name, value in scope if kind_of(value)]
    queue += [("self", value, 0, ()) for value in selves]
    seen: set[int] = set()
    while queue or later:
        name, value, depth, files = (queue if queue and (len(seen) % 4 or not later) else later).popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if not len(seen) % 8 and time.thread_time() > deadline:
            return
        kind = kind_of(value)
        if kind in ("object", "meter", "code"):
            files = (*_own_files(value), *files)[:_MAX_FILES]
        else:
            yield Variable(name, value, kind, files)
        if depth < _MAX_DEPTH:
            with contextlib.suppress(RuntimeError):  # another thread has changed it meanwhile
                parts = [(path, part) for path, part in _parts(name, value, kind) if kind_of(part)]
                (later if kind == "code" else queue).extend((*part, depth + 1, files) for part in parts)


def graph_node(tensor: Any) -> Any:
    """Its `grad_fn`, or None. torch refuses it for a view from under `no_grad` whose base has changed."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def graph_holders(nodes: range, *, only_scalars: bool = False) -> list[str]:
    """The variables of this thread whose tensors were made by those autograd nodes, the latest first."""
    found = []
    with tensors.without_overrides():
        for name, value, kind, _ in walk(sys._getframe(1)):
            node = graph_node(value) if kind == "tensor" else None
            if node is None or node._sequence_nr() not in nodes or (only_scalars and value.dim()):
                continue
            if len(list(graphs.nodes(node, _MIN_GRAPH_NODES))) == _MIN_GRAPH_NODES:
                found.append((-node._sequence_nr(), name))
    return [name for _, name in sorted(found)]


def _classify(cls: type) -> Kind:
    if cls is types.ModuleType or cls is types.FunctionType or issubclass(cls, type):
        return "code"
    for base, kind in _BUILT_IN:
        if issubclass(cls, base):
            return kind
    names = {
        (objects.module_name(base).partition(".")[0], objects.class_name(base)) for base in objects.bases(cls)
    }
    if ("torch", "Parameter") in names:
        return ""
    if ("torch", "Tensor") in names:
        return "tensor"
    if ("numpy", "ndarray") in names:
        return "array"
    is_open = any(name in _OPEN_CLASSES for _, name in names)
    if is_open or _file_of(objects.module_name(cls)):
        return "object"
    methods = (objects.members(base).get(name) for base in objects.bases(cls) for name in METER_METHODS)
    return "meter" if any(type(method) is types.FunctionType for method in methods) else ""


def _file_of(module_name: Any) -> str | None:
    """The module's file, if it is the user's code."""
    module = sys.modules.get(module_name) if type(module_name) is str else None
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    if type(file) is not str:
        return "<string>" if module_name in ("__main__", "__mp_main__") else None
    return file if user_code.is_own(file) else None


def _own_files(value: Any) -> tuple[str, ...]:
    if type(value) is types.ModuleType:
        file = _file_of(vars(value).get("__name__"))
    elif type(value) is types.FunctionType:
        file = value.__code__.co_filename if user_code.is_own(value.__code__.co_filename) else None
    else:
        file = _file_of(objects.module_name(value if objects.is_a(value, type) else type(value)))
    return (file,) if file else ()


def _scopes(top: types.FrameType | None) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """The variables of the user's frames, the innermost first, and then of their modules."""
    modules: dict[int, tuple[str, dict[str, Any]]] = {}
    own = (frame for frame in user_code.outward(top) if user_code.is_own(frame.f_code.co_filename))
    for frame in itertools.islice(own, _MAX_FRAMES):
        file = frame.f_code.co_filename
        modules[id(frame.f_globals)] = file, frame.f_globals
        if frame.f_code.co_flags & _FUNCTION_FLAG:
            yield file, variables_of(frame)
    if file_of_main := _file_of("__main__"):
        main = vars(sys.modules["__main__"])
        modules.setdefault(id(main), (file_of_main, main))
    for file, scope in modules.values():
        # The latest first: a script's loop comes after its imports and definitions.
        entries = list(itertools.islice(reversed(dict.items(scope)), _MAX_SCOPE_ENTRIES))
        yield file, [entry for entry in entries[::-1] if type(entry[0]) is str and not _is_history(entry[0])]


def _is_history(name: str) -> bool:
    """Python's own names, and those under which a notebook keeps every result that it has shown."""
    return name.startswith("__") or name in ("In", "Out", "_oh", "_ih") or not name.strip("_i0123456789")


def _parts(name: str, value: Any, kind: Kind) -> Iterable[tuple[str, Any]]:
    if kind in ("list", "tuple") and length(value, kind) <= _MAX_ITEMS:
        return [(f"{name}[{index}]", item) for index, item in enumerate(_BASES[kind].__iter__(value))]
    if kind == "dict" and length(value, kind) <= _MAX_ENTRIES:
        entries = list(dict.items(value))
        return [(f"{name}[{key!r}]", item) for key, item in entries if _is_short_key(key, len(entries))]
    if kind == "object":
        return _attributes(name, value)
    if kind == "meter":
        fields = objects.attributes(value, _MAX_METER_ENTRIES)
        return [
            (f"{name}.{field}", part) for field, part in fields if type(field) is str and _has_graph(part)
        ]
    if kind == "code" and _own_files(value):
        return _kept_between_calls(name, value)
    return ()


def _has_graph(value: Any) -> bool:
    """Or it may lead to one, as a logger's dict of meters does."""
    kind = kind_of(value)
    if kind in ("list", "deque", "dict"):
        latest = newest(value, kind, _MAX_ITEMS if kind == "dict" else 1)
        return any(kind_of(item) == "meter" or _is_in_graph(item) for item in latest)
    return _is_in_graph(value)


def _is_in_graph(value: Any) -> bool:
    return kind_of(value) == "tensor" and graph_node(value) is not None


def _is_short_key(key: Any, entries: int) -> bool:
    return (type(key) is int and entries <= _MAX_ITEMS) or (type(key) is str and len(key) <= _MAX_KEY_LENGTH)


def _attributes(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_module = _layers_in(value) is not None
    for field, part in objects.attributes(value, _MAX_ENTRIES):
        if type(field) is not str or field in _TORCH_FIELDS:
            continue
        if is_module and field in ("_modules", "_buffers") and kind_of(part) == "dict":
            for key, child in list(itertools.islice(dict.items(part), _MAX_ENTRIES)):
                # A library's layer holds nothing of the user's, unless it holds other layers.
                if field == "_buffers" or _own_files(child) or _layers_in(child):
                    yield f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", child
        elif not (is_module and "_hooks" in field):
            yield f"{name}.{field}", part


def _layers_in(value: Any) -> int | None:
    """None unless it is one of torch's modules."""
    layers = objects.instance_dict(value).get("_modules")
    return length(layers, "dict") if kind_of(layers) == "dict" else None


def _kept_between_calls(name: str, value: Any) -> list[tuple[str, Any]]:
    """By a module, a class or a function of the user's."""
    if type(value) is not types.FunctionType:
        members = vars(value) if type(value) is types.ModuleType else objects.members(value)
        entries = list(itertools.islice(members.items(), _MAX_ENTRIES))
        return [(f"{name}.{key}", part) for key, part in entries if type(key) is str and key[:2] != "__"]
    code = value.__code__
    defaults = value.__defaults__ or ()
    found = list(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))
    for free, cell in zip(code.co_freevars, value.__closure__ or (), strict=False):
        with contextlib.suppress(ValueError):  # an empty cell
            found.append((free, cell.cell_contents))
    return found
