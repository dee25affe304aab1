"""What the sampler knows of a function: its name, whose it is, and whether it only passes calls on."""

import contextlib
import itertools
import sys
from types import CodeType, FunctionType
from typing import Any, Literal

from watchtrain.common import user_code
from watchtrain.records.stacks import COMPILED, COMPILING, LOADER_CALL, Call, TorchPart
from watchtrain.trainer.inspection import objects

# "plumbing" says nothing of what the time is spent on, as a decorator does not.
Role = Literal[
    "own", "ours", "public", "private", "plumbing", "loader", "importer", "compiler", "compiled", "debugger"
]

_MAX_FUNCTIONS = 20_000
# Far more than a module written by hand has.
_MAX_MODULE_VARIABLES = 2000
_MAX_NAME_LENGTH = 80
# Flags of a code object, as in `inspect`, which takes long to import.
_TAKES_ANY_ARGUMENTS = 0x04 | 0x08
_NESTED = 0x10

_COMPILERS = (
    "torch/_dynamo/convert_frame.py",
    "torch/_inductor/compile_fx.py",
    "torch/utils/cpp_extension.py",
    "triton/compiler/compiler.py",
    "jax/_src/compiler.py",
    "numba/core/compiler.py",
    "tensorflow/python/framework/func_graph.py",
)
_COMPILED_RUNTIMES = ("/torch/_inductor/", "/torch/_functorch/_aot_autograd/", "/_functorch/aot_autograd.py")
_DEBUGGERS = ("/bdb.py", "/pydevd.py")
_PLUMBING_MODULES = (
    "contextlib",
    "functools",
    "runpy",
    "multiprocessing.process",
    "torch._ops",
    "torch.overrides",
    "torch.utils.data._utils.fetch",
    "torch.utils.data._utils.worker",
)
_PUBLIC_SPECIAL_METHODS = ("__call__", "__getitem__", "__getitems__", "__init__", "__iter__", "__next__")
# The first match counts, so a file stands before its folder.
_TORCH_PARTS: dict[str, TorchPart] = {
    "/torch/distributed/distributed_c10d.py": "collective",
    "/torch/distributed/_functional_collectives.py": "collective",
    "/torch/distributed/": "parallel",
    "/torch/nn/parallel/": "parallel",
    "/torch/autograd/__init__.py": "backward",
    "/torch/optim/": "optimizer",
    "/torch/nn/": "module",
}


class Function:
    """It holds names only, so that it keeps none of the script's classes alive."""

    __slots__ = ("call", "callable_classes", "code", "is_basic", "module", "role", "torch_part")

    def __init__(self, code: CodeType, variables: dict[str, Any]) -> None:
        """`variables` are those of its module."""
        module = variables.get("__name__")
        self.code = code
        self.module = module if type(module) is str else ""
        self.role = _role(code, self.module)
        self.torch_part = _torch_part(code.co_filename)
        library = self.module.partition(".")[0]
        # Of torch, NumPy and Python itself, a reader knows the public calls and cares for nothing below.
        self.is_basic = self.role != "own" and (
            library in ("torch", "numpy") or library in sys.stdlib_module_names
        )
        class_name, cls = _class_of(code, variables)
        self.call = _call(self.role, class_name, code.co_name, library)
        # For a method of something that can be called, as a transform can: its class, then the bases.
        self.callable_classes: tuple[str, ...] = ()
        if cls is not None and any("__call__" in objects.members(base) for base in objects.bases(cls)):
            self.callable_classes = tuple(map(objects.class_name, objects.bases(cls)))


class Functions:
    """Works each function out once."""

    def __init__(self) -> None:
        # By id, since hashing a code object takes long. The entry keeps the code, and so the id, alive.
        self._known: dict[int, Function] = {}

    def of(self, code: CodeType, variables: dict[str, Any]) -> Function:
        function = self._known.get(id(code))
        if function is None:
            if len(self._known) >= _MAX_FUNCTIONS:
                self._known.clear()
            function = Function(code, variables)
            self._known[id(code)] = function
        return function


def _role(code: CodeType, module: str) -> Role:
    file = code.co_filename
    name = code.co_name
    if user_code.is_watchtrain(file):
        return "ours"
    if user_code.is_own(file) and (file != "<string>" or module == "__main__"):
        return "own"
    if file.startswith("<frozen importlib"):
        return "importer"
    if name == "<module>":
        return "plumbing"
    if file.endswith(_COMPILERS):
        return "compiler"
    if user_code.is_compiled(file) or any(part in file for part in _COMPILED_RUNTIMES):
        return "compiled"
    if file.endswith(_DEBUGGERS):
        return "debugger"
    if module == "torch.utils.data.dataloader" and name == "__next__":
        return "loader"
    if name.startswith("<") or module in _PLUMBING_MODULES or _passes_calls_on(code):
        return "plumbing"
    if code.co_flags & _NESTED and module.startswith("torch."):  # such as the one that runs a layer's hooks
        return "plumbing"
    if name.startswith("__") and name.endswith("__"):
        return "public" if name in _PUBLIC_SPECIAL_METHODS else "plumbing"
    return "private" if name.startswith("_") else "public"


def _torch_part(file: str) -> TorchPart:
    return next((part for path, part in _TORCH_PARTS.items() if path in file), "")


def _passes_calls_on(code: CodeType) -> bool:
    """A decorator's inner function or a dispatcher, known by its `*args, **kwargs`."""
    if code.co_flags & _TAKES_ANY_ARGUMENTS != _TAKES_ANY_ARGUMENTS:
        return False
    return bool(code.co_flags & _NESTED) or (code.co_name.startswith("_") and code.co_name != "__init__")


def _call(role: Role, class_name: str, name: str, library: str) -> Call:
    if role == "loader":
        return LOADER_CALL
    if role == "compiler":
        return Call(COMPILING, library)
    if role == "compiled":
        return Call(COMPILED, "torch")
    return Call(f"{class_name or library}.{name}"[:_MAX_NAME_LENGTH], library)


def _class_of(code: CodeType, variables: dict[str, Any]) -> tuple[str, type | None]:
    """The name of the class that defines a method, and the class itself if its module shows it."""
    qualified: str | None = getattr(code, "co_qualname", None)
    if qualified is None:
        cls = defining_class(code, variables)
        return ("", None) if cls is None else (objects.class_name(cls), cls)
    name = qualified.rpartition("<locals>.")[2].rpartition(".")[0]
    found = variables.get(name)
    return name, found if objects.is_a(found, type) else None


def defining_class(code: CodeType, variables: dict[str, Any]) -> type | None:
    """Before Python 3.11 a code object does not know its class, so the module's classes are searched."""
    hiding = []
    for cls in _classes_among(variables):
        member = objects.members(cls).get(code.co_name)
        if member is None:
            continue
        inner = _undecorated(member)
        if type(inner) is FunctionType and inner.__code__ is code:
            return cls
        is_other_method = type(inner) is FunctionType and inner.__code__.co_name == code.co_name
        if not is_other_method and objects.module_name(cls) == variables.get("__name__"):
            hiding.append(cls)
    # A decorator may hide the function that it wraps. That leaves no doubt if only one class has such a one.
    return hiding[0] if len(hiding) == 1 and code.co_varnames[:1] == ("self",) else None


def _classes_among(variables: dict[str, Any]) -> list[type]:
    """Built-in iterators pick them in one go, so this thread never holds any other variable."""
    kinds = map(type, itertools.islice(variables.values(), _MAX_MODULE_VARIABLES))
    with contextlib.suppress(RuntimeError):  # the module has changed meanwhile
        are_classes = map(type.__subclasscheck__, itertools.repeat(type), kinds)
        return list(itertools.compress(variables.values(), are_classes))
    return []


def _undecorated(member: Any) -> Any:
    if type(member) in (staticmethod, classmethod):
        member = member.__func__
    elif type(member) is property:
        member = member.fget
    seen = set()
    while type(member) is FunctionType and "__wrapped__" in vars(member) and id(member) not in seen:
        seen.add(id(member))
        member = vars(member)["__wrapped__"]
    return member
