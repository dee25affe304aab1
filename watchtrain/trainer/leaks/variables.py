"""Walks the user's variables, by the names that they wrote.

It runs none of their code: objects are told apart by their real type, and read through the built-in
types' own methods. It is bounded in time, and keeps nothing once it has ended.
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
from watchtrain.trainer import graphs

Kind = Literal["tensor", "array", "bytes", "list", "tuple", "deque", "set", "dict", "object", "code", ""]

MAX_SECONDS = 0.003
_MAX_DEPTH = 5
_MAX_ITEMS = 12
_MAX_ENTRIES = 200
_MAX_KEY_LENGTH = 40
_MAX_TYPES = 4096
_MIN_GRAPH_NODES = 3
_OPTIMIZED = 1  # the flag of a function's code, whose variables are in no dict
_BUILT_IN: tuple[tuple[type, Kind], ...] = (
    (list, "list"),
    (dict, "dict"),
    (tuple, "tuple"),
    (deque, "deque"),
    (set, "set"),
    (bytes, "bytes"),
    (bytearray, "bytes"),
)
_DESCRIPTORS = types.GetSetDescriptorType, types.MemberDescriptorType
_BASES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": deque, "set": set, "dict": dict}
# Library objects in which users keep things of their own.
_OPEN_CLASSES = frozenset(("Module", "Dataset", "DataLoader", "SimpleNamespace", "Namespace"))
_TORCH_FIELDS = frozenset(
    ("training", "_parameters", "_non_persistent_buffers_set", "sampler", "batch_sampler")
)


class _Type(NamedTuple):
    cls: type  # kept, so that its id stays its own
    kind: Kind
    own_dict: Any  # the built-in descriptor of `__dict__`, if there is one
    slots: list[tuple[str, Any]]


_types: dict[int, _Type] = {}


class Variable(NamedTuple):
    name: str  # such as `history['loss']`
    value: Any
    kind: Kind
    files: tuple[str, ...]  # of the user's code that may add to it


def kind_of(value: Any) -> Kind:
    return _type_of(value).kind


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


def fields(value: Any) -> dict[str, Any]:
    """An object's attributes. Not to be changed: it may be the object's own dict."""
    _, _, own_dict, slots = _type_of(value)
    found: dict[str, Any] = own_dict.__get__(value) if own_dict else {}
    for name, slot in slots:
        with contextlib.suppress(AttributeError):
            found = found | {name: slot.__get__(value)}
    return found


def plain_tensors() -> contextlib.AbstractContextManager[Any]:
    """Within this, a tensor subclass's own `__torch_function__` is not run."""
    torch = sys.modules.get("torch")
    return torch._C.DisableTorchFunction() if torch and hasattr(torch, "Tensor") else contextlib.nullcontext()


def walk(top: types.FrameType | None, selves: Iterable[Any] = ()) -> Iterator[Variable]:
    """Each object once, by its shortest name. `selves` are objects that their own methods call `self`."""
    queue: deque[tuple[str, Any, int, tuple[str, ...]]] = deque()
    for file, scope in _scopes(top):
        queue += [(name, value, 0, (file,)) for name, value in scope if kind_of(value)]
    queue += [("self", value, 0, ()) for value in selves]
    seen: set[int] = set()
    deadline = time.thread_time() + MAX_SECONDS
    later: deque[tuple[str, Any, int, tuple[str, ...]]] = (
        deque()
    )  # in modules, classes, functions: one turn in 4
    while queue or later:
        name, value, depth, files = (queue if queue and (len(seen) % 4 or not later) else later).popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if not len(seen) % 32 and time.thread_time() > deadline:
            return
        kind = kind_of(value)
        if kind in ("object", "code"):
            files = (*_own_files(value), *files)[:4]
        else:
            yield Variable(name, value, kind, files)
        if depth < _MAX_DEPTH:
            parts = [
                (path, part, depth + 1, files) for path, part in _parts(name, value, kind) if kind_of(part)
            ]
            (later if kind == "code" else queue).extend(parts)


def graph_holders(nodes: range, *, only_scalars: bool = False) -> list[str]:
    """The variables of this thread whose tensors were made by those autograd nodes, the latest first."""
    found = []
    with plain_tensors():
        for name, value, kind, _ in walk(sys._getframe(1)):
            node = value.grad_fn if kind == "tensor" else None
            if node is None or node._sequence_nr() not in nodes or (only_scalars and value.dim()):
                continue
            if len(list(graphs.nodes(node, _MIN_GRAPH_NODES))) == _MIN_GRAPH_NODES:
                found.append((-node._sequence_nr(), name))
    return [name for _, name in sorted(found)]


def _type_of(value: Any) -> _Type:
    cls = type(value)
    if id(cls) not in _types:
        if len(_types) >= _MAX_TYPES:
            _types.clear()
        bases = [_members(base) for base in _bases(cls)[:-1]]
        dicts = [members["__dict__"] for members in bases if type(members.get("__dict__")) in _DESCRIPTORS]
        slots = [
            (name, slot)
            for members in bases
            if "__slots__" in members
            for name, slot in members.items()
            if type(slot) is types.MemberDescriptorType
        ]
        _types[id(cls)] = _Type(cls, _classify(cls), next(iter(dicts), None), slots)
    return _types[id(cls)]


def _bases(cls: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = type.__dict__["__mro__"].__get__(cls)
    return bases


def _members(cls: type) -> Any:
    return type.__dict__["__dict__"].__get__(cls)


def _classify(cls: type) -> Kind:
    if cls in (types.ModuleType, types.FunctionType) or issubclass(cls, type):
        return "code"
    for base, kind in _BUILT_IN:
        if issubclass(cls, base):
            return kind
    names = {
        (_module_name(base).partition(".")[0], type.__dict__["__name__"].__get__(base))
        for base in _bases(cls)
    }
    if ("torch", "Parameter") in names:
        return ""
    if ("torch", "Tensor") in names:
        return "tensor"
    if ("numpy", "ndarray") in names:
        return "array"
    is_open = any(name in _OPEN_CLASSES for _, name in names)
    return "object" if is_open or _file_of(_module_name(cls)) else ""


def _module_name(cls: type) -> str:
    name = type.__dict__["__module__"].__get__(cls)
    return name if type(name) is str else ""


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
        file = _file_of(_module_name(value if issubclass(type(value), type) else type(value)))
    return (file,) if file else ()


def _scopes(top: types.FrameType | None) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """The variables of the user's frames, the innermost first, and then of their modules."""
    modules = {}
    for frame in user_code.outward(top):
        if user_code.is_own(file := frame.f_code.co_filename):
            modules[id(frame.f_globals)] = file, frame.f_globals
            if frame.f_code.co_flags & _OPTIMIZED and frame.f_trace is None:
                yield file, _local_variables(frame)
    if file_of_main := _file_of("__main__"):
        main = vars(sys.modules["__main__"])
        modules.setdefault(id(main), (file_of_main, main))
    for file, scope in modules.values():
        # A notebook's `_3` and `Out` hold every result that it has shown.
        named = [(name, value) for name, value in list(scope.items()) if type(name) is str]
        yield file, [(name, value) for name, value in named if not _is_bookkeeping(name)]


def _is_bookkeeping(name: str) -> bool:
    return name.startswith("__") or name in ("In", "Out", "_oh", "_ih") or not name.strip("_i0123456789")


def _local_variables(frame: types.FrameType) -> list[tuple[str, Any]]:
    snapshot = frame.f_locals
    found = list(snapshot.items())
    # Before 3.13 that is a copy which stays on the frame, and would keep this step's tensors alive.
    # Three references are the frame's, ours and the call's; a fourth is the script's own `locals()`.
    if sys.version_info < (3, 13) and sys.getrefcount(snapshot) <= 3:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found


def _parts(name: str, value: Any, kind: Kind) -> Iterable[tuple[str, Any]]:
    if kind in ("list", "tuple") and length(value, kind) <= _MAX_ITEMS:
        return [(f"{name}[{index}]", item) for index, item in enumerate(_BASES[kind].__iter__(value))]
    if kind == "dict" and length(value, kind) <= _MAX_ENTRIES:
        entries = list(dict.items(value))
        return [(f"{name}[{key!r}]", item) for key, item in entries if _is_short_key(key, len(entries))]
    if kind == "object":
        return _attributes(name, value)
    if kind == "code" and _own_files(value):
        return _contents(name, value)
    return ()


def _is_short_key(key: Any, entries: int) -> bool:
    return (type(key) is int and entries <= _MAX_ITEMS) or (type(key) is str and len(key) <= _MAX_KEY_LENGTH)


def _attributes(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    own = fields(value)
    is_module = kind_of(own.get("_modules")) == "dict"
    for field, part in list(own.items())[:_MAX_ENTRIES]:
        if type(field) is not str or field in _TORCH_FIELDS:
            continue
        if is_module and field in ("_modules", "_buffers"):
            for key, child in list(dict.items(part))[:_MAX_ENTRIES]:
                # A library's layer holds nothing of the user's, unless it holds other layers.
                if field == "_buffers" or _own_files(child) or fields(child).get("_modules"):
                    yield f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", child
        elif not (is_module and "_hooks" in field):
            yield f"{name}.{field}", part


def _contents(name: str, value: Any) -> list[tuple[str, Any]]:
    """What a module, a class or a function of the user's keeps between calls."""
    if type(value) is not types.FunctionType:
        members = vars(value) if type(value) is types.ModuleType else _members(value)
        kept = [(key, part) for key, part in list(members.items()) if type(key) is str and key[:2] != "__"]
        return [(f"{name}.{key}", part) for key, part in kept[:_MAX_ENTRIES]]
    code, defaults = value.__code__, value.__defaults__ or ()
    found = list(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))
    for free, cell in zip(code.co_freevars, value.__closure__ or (), strict=False):
        with contextlib.suppress(ValueError):  # an empty cell
            found.append((free, cell.cell_contents))
    return found
