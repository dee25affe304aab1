"""Boils a stack down to the few functions that say what its time is spent on."""

from collections.abc import Sequence

from watchtrain.records.stacks import IMPORT, LOADING_METHODS, Call
from watchtrain.trainer.sampling.functions import Function

# From `Trainer.train` to a layer of a language model there are about ten, and to fastai's transforms 14.
MAX_CALLS = 16
# Methods of torch's that are worth a row even below another of its calls, as `Adam.step` is below a scaler's.
_MAIN_METHODS = (".forward", ".step", "Tensor.backward")
_CONTAINERS = "torch.nn.modules.container"
_FETCHER = "torch.utils.data._utils.fetch"


def call_path(functions: Sequence[Function]) -> tuple[Call, ...]:
    """Both are outermost first."""
    path: list[Call] = []
    private = None  # the first private function since the latest call that was kept
    is_in_basic_call = False
    for index, function in enumerate(functions):
        role = function.role
        if role == "importer":
            return _bounded([*path, _import_call(functions[index:])])
        if role in ("compiler", "compiled"):
            return _bounded([*path, function.call])
        if function.module == _CONTAINERS and path:
            continue
        if role == "private" and not (function.is_basic or is_in_basic_call):
            private = private or function.call
        elif role == "loader" or (role == "public" and (not is_in_basic_call or _stands_out(function))):
            if function.call in path:  # recursion would make a new path for each depth
                del path[path.index(function.call) :]
            path.append(function.call)
            private = None
            is_in_basic_call = function.is_basic and not _leads_to_samples(function)
    return _bounded([*path, private] if private else path)


def call_name(path: tuple[Call, ...]) -> str:
    """The one call by which the time below a line is known."""
    if path and path[-1].is_one_off:
        return path[-1].name
    # Iterators are wrapped in one another, and only hand on what the innermost makes.
    named = (call for call in path if not call.name.endswith(("__iter__", "__next__")))
    return next(named, path[0]).name if path else ""


def transform_name(functions: Sequence[Function]) -> str:
    """The class of the innermost callable object at work on a batch, such as `GaussianBlur`, or ""."""
    found: tuple[str, ...] = ()
    for function in reversed(_within_loading(functions)):
        classes = function.callable_classes
        if not classes or function.is_basic or function.role == "ours":
            continue
        # A method of a base class goes by the subclass that called it.
        if found and found[0] not in classes:
            break
        found = classes
    return found[0] if found else ""


def _within_loading(functions: Sequence[Function]) -> Sequence[Function]:
    """Callable objects further out, such as a framework's learner, are running the loop."""
    starts = [index for index, function in enumerate(functions) if function.module == _FETCHER]
    if not starts:
        starts = [index for index, one in enumerate(functions) if one.code.co_name in LOADING_METHODS]
    return functions[starts[0] + 1 :] if starts else ()


def _stands_out(function: Function) -> bool:
    return not function.is_basic or function.call.name.endswith(_MAIN_METHODS)


def _leads_to_samples(function: Function) -> bool:
    return function.role == "loader" or function.code.co_name == "__getitems__"


def _import_call(functions: Sequence[Function]) -> Call:
    """The module is not known while Python is still looking for it."""
    module = next((one.module for one in functions if one.code.co_name == "<module>"), "")
    return Call(f"{IMPORT} {module}".rstrip(), module.partition(".")[0])


def _bounded(path: list[Call]) -> tuple[Call, ...]:
    """The last call is kept, since it says what kind of work it is."""
    del path[MAX_CALLS - 1 : -1]
    return tuple(path)
