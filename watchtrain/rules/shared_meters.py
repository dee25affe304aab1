"""Finds the call that hands a tensor to a meter, where the meter itself is not the place for the fix.

A meter that averages the loss often averages times too. `.item()` inside it would fail on those, so the line
to change is `losses.update(loss)`, and not `self.sum += value`.
"""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from watchtrain.records.observations import METER_METHODS
from watchtrain.records.stacks import Frame
from watchtrain.rules.source_places import Place, assigned_by, called_name, frame_of

_Places = Mapping[str, list[Place]]
_Function = ast.FunctionDef | ast.AsyncFunctionDef
# `trainer.meters['loss']` is the names "trainer" and "meters", and then a key, which stays a node.
_Path = list[str | ast.expr]

# A logger hands on to a meter, and a helper may stand before the logger.
_MAX_CALLERS = 3
_WITHOUT_GRAPH = ("item", "detach", "tolist", "numpy", "float", "int", "len")
_WITHOUT_AUTOGRAD = ("no_grad", "inference_mode")


class Caller(NamedTuple):
    where: Frame
    passed: str
    key: str  # of the value at fault, if `passed` stands for several


class _Handover(NamedTuple):
    """A place at which the value goes into `receiver`, which at run time is `path`."""

    file: str
    place: Place
    value: ast.expr
    receiver: _Path
    path: _Path
    is_collection: bool = False  # the value is one of those in `value`


def caller_of(subject: str, file: str, adding: Place, written: ast.AST, places: _Places) -> Caller | None:
    """For a variable that the line `adding` adds to. None if that line serves no other values."""
    first = _Handover(file, adding, _added_value(adding.node), _path_of(written), _parsed_path(subject))
    handover = first
    for _ in range(_MAX_CALLERS):
        outer = _outer_handover(handover, places, is_meter=handover is first)
        if outer is None:
            break
        handover = outer
    return None if handover is first else _as_caller(handover, first.path)


def caller_of_unread(subject: str, places: _Places) -> Caller | None:
    """For a variable of a library's meter, whose source is not the user's to change."""
    whole = _parsed_path(subject)
    for end in reversed(range(1, len(whole))):
        if not isinstance(whole[end], str):
            continue
        found = [
            _Handover(file, place, value, receiver, whole[:end], is_collection)
            for file, place, call in _calls(places)
            if called_name(call) in METER_METHODS and _is_same(receiver := _receiver(call, None), whole[:end])
            for value, is_collection in _likely_values(call, _last_key(whole[end:]))
        ]
        if found:
            likeliest = min(found, key=_unlikelihood)
            return _as_caller(_outer_handover(likeliest, places, is_meter=False) or likeliest, whole)
    return None


def _outer_handover(inner: _Handover, places: _Places, *, is_meter: bool) -> _Handover | None:
    """The call of the function around `inner`, if the function takes other values besides."""
    function = inner.place.function
    source = function and _parameter_behind(inner.value, inner.place, function)
    if not function or not source:
        return None
    parameter, is_iterated = source
    cls = _class_around(function, places[inner.file])
    is_method = cls is not None and _parameters(function)[:1] == inner.receiver[:1]
    owner = inner.path[: len(inner.path) - len(inner.receiver) + 1] if is_method else []
    if is_method and not owner:
        return None
    keys = _variable_keys(inner)
    found = []
    values = 0  # that the function is seen to get; a key that is not written out counts as one more
    for file, place, call in _calls_of(function, owner, places):
        arguments = _arguments(call, function, is_method)
        given = arguments.get(parameter)
        values += len(_entries(given)) if is_iterated else 1
        values += any(name in arguments and not isinstance(arguments[name], ast.Constant) for name in keys)
        if given is None or any(_differ(arguments.get(name), key) for name, key in keys.items()):
            continue
        picked = _picked(given, next(iter(keys.values()), None)) if is_iterated else [(given, False)]
        values += any(is_collection for _, is_collection in picked)
        receiver = _receiver(call, function.name) if is_method else []
        found += [
            _Handover(file, place, value, receiver, owner, is_collection)
            for value, is_collection in picked
            if not _is_plain_number(value)
        ]
    if not found:
        return None
    likeliest = min(found, key=_unlikelihood)
    is_shared = bool(keys) and values > 1
    if is_meter and cls and is_method and not is_shared:
        instances = sum(called_name(call) == cls.name for _, _, call in _calls(places))
        is_one_of_many = not isinstance(owner[-1], str)
        # A meter in a file of its own is there for callers that cannot be seen from here.
        is_shared = instances > 1 or is_one_of_many or likeliest.file != inner.file
    return likeliest if is_shared else None


def _as_caller(handover: _Handover, variable: _Path) -> Caller:
    key = _last_key(variable)
    stands_for_several = handover.is_collection or bool(_variable_keys(handover))
    text = ast.unparse(handover.value)
    if isinstance(handover.value, ast.Starred):
        text = f"{ast.unparse(handover.value.value)}[0]"
    elif not isinstance(handover.value, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
        text = f"({text})"
    where = frame_of(handover.file, handover.place)
    return Caller(where, text, ast.unparse(key) if key and stands_for_several else "")


def _class_around(method: _Function, places: list[Place]) -> ast.ClassDef | None:
    classes = (place.node for place in places if isinstance(place.node, ast.ClassDef))
    return next((cls for cls in classes if method in cls.body), None)


def _added_value(node: ast.AST) -> ast.expr:
    match node:
        case ast.Call(args=[*_, value]) | ast.AugAssign(value=value) | ast.Assign(value=value):
            return value
    return ast.Constant(None)


def _parameter_behind(value: ast.expr, place: Place, function: _Function) -> tuple[str, bool] | None:
    """The parameter that a value is worked out from, and whether it is one of that parameter's items."""
    parameters = [name for name in _parameters(function) if name not in ("self", "cls")]
    if any(map(_runs_own_method, ast.walk(value))):
        return None
    for name in _names(value):
        for loop in place.loops:
            if isinstance(loop, ast.For) and name in _names(loop.target)[-1:]:
                iterated = [one for one in _names(loop.iter) if one in parameters]
                return (iterated[-1], True) if iterated else None
    candidates = [name for name in _names(value) if name in parameters]
    candidates = candidates or [name for name in _local_sources(value, function) if name in parameters]
    # In `n * value` too, the value is the one that the function takes first.
    return (min(candidates, key=parameters.index), False) if candidates else None


def _runs_own_method(node: ast.AST) -> bool:
    """What passes through an object's own layer is its state, and the graph is made right there."""
    return isinstance(node, ast.Call) and _path_of(node.func)[:1] == ["self"] and called_name(node) != "get"


def _local_sources(value: ast.expr, function: _Function) -> Iterator[str]:
    """What the value's local variables are worked out from by plain arithmetic, as in `weighted = x * n`."""
    used = [[name] for name in _names(value)]
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and any(_path_of(target) in used for target in assigned_by(node)):
            has_call = any(isinstance(part, ast.Call) for part in ast.walk(node.value))
            yield from () if has_call else _names(node.value)


def _names(node: ast.AST) -> list[str]:
    """In the order of the source, without those that only serve as a key."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Subscript):
        return _names(node.value)
    if isinstance(node, ast.Call) and called_name(node) == "get":
        return _names(node.func)
    return [name for child in ast.iter_child_nodes(node) for name in _names(child)]


def _parameters(function: _Function) -> list[str]:
    taken = function.args
    return [one.arg for one in (*taken.posonlyargs, *taken.args, *taken.kwonlyargs, taken.kwarg) if one]


def _arguments(call: ast.Call, function: _Function, is_method: bool) -> dict[str, ast.expr]:
    """By parameter. What `**kwargs` takes is given as a dict."""
    positional = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
    takes_self = is_method or (isinstance(call.func, ast.Attribute) and positional[:1] in (["self"], ["cls"]))
    given = dict(zip(positional[takes_self:], call.args, strict=False))
    given |= {one.arg: one.value for one in call.keywords if one.arg in _parameters(function) and one.arg}
    if function.args.kwarg:
        given[function.args.kwarg.arg] = _as_dict([one for one in call.keywords if one.arg not in given])
    return given


def _as_dict(keywords: list[ast.keyword]) -> ast.Dict:
    keys: list[ast.expr | None] = [ast.Constant(one.arg) if one.arg else None for one in keywords]
    return ast.Dict(keys, [one.value for one in keywords])


def _entries(collection: ast.expr | None) -> list[tuple[ast.expr | None, ast.expr]]:
    """Keys and values. Where the key is None, the value is a collection whose items cannot be seen."""
    if isinstance(collection, ast.Call) and called_name(collection) == "dict" and not collection.args:
        collection = _as_dict(collection.keywords)
    if not isinstance(collection, ast.Dict):
        return [(None, collection)] if collection else []
    pairs = zip(collection.keys, collection.values, strict=True)
    return [entry for key, value in pairs for entry in ([(key, value)] if key else _entries(value))]


def _picked(collection: ast.expr, key: ast.expr | None) -> list[tuple[ast.expr, bool]]:
    """The values that may be the one for this key, each with whether it is still a collection."""
    entries = [(name, value) for name, value in _entries(collection) if not _differ(name, key)]
    exact = [(value, False) for name, value in entries if isinstance(name, ast.Constant)]
    return exact or [(value, name is None) for name, value in entries]


def _likely_values(call: ast.Call, key: ast.expr | None) -> list[tuple[ast.expr, bool]]:
    """Where the parameters are not known: the value under the key, or else the first argument."""
    if key is None:
        found = [(value, False) for value in (*call.args, *(one.value for one in call.keywords))][:1]
    elif len(call.args) > 1:
        found = [] if _differ(call.args[0], key) else [(call.args[1], False)]
    else:
        found = _picked(call.args[0] if call.args else _as_dict(call.keywords), key)
    return [(value, is_collection) for value, is_collection in found if not _is_plain_number(value)]


def _is_plain_number(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_plain_number(value.left) and _is_plain_number(value.right)
    return isinstance(value, ast.Constant) or called_name(value) in _WITHOUT_GRAPH


def _unlikelihood(handover: _Handover) -> tuple[bool, bool, bool, bool]:
    """Training and validation often use the same names. Only the one makes graphs and calls `backward`."""
    place = handover.place
    around = list(ast.walk(place.loops[-1] if place.loops else place.function or place.node))
    scope = list(ast.walk(place.function or (place.loops[0] if place.loops else place.node)))
    blocks = [node for node in scope if isinstance(node, ast.With) and place.node in ast.walk(node)]
    contexts = [item.context_expr for block in blocks for item in block.items]
    contexts += place.function.decorator_list if place.function else []
    return (
        any(name in ast.unparse(context) for context in contexts for name in _WITHOUT_AUTOGRAD),
        any(called_name(node) in _WITHOUT_GRAPH[:2] for node in ast.walk(handover.value)),
        handover.is_collection or bool(_variable_keys(handover)),
        not any(called_name(node) == "backward" for node in around),
    )


def _calls(places: _Places) -> Iterator[tuple[str, Place, ast.Call]]:
    for file, in_file in places.items():
        yield from ((file, place, place.node) for place in in_file if isinstance(place.node, ast.Call))


def _calls_of(function: _Function, owner: _Path, places: _Places) -> Iterator[tuple[str, Place, ast.Call]]:
    """Of a method, only those on its `owner`."""
    for file, place, call in _calls(places):
        is_named = function.name in (called_name(call), "__call__")
        if is_named and (not owner or _is_same(_receiver(call, function.name), owner)):
            yield file, place, call


def _receiver(call: ast.Call, method: str | None) -> _Path:
    """The object whose method is called; any method, if none is given."""
    if method == "__call__":
        return _path_of(call.func)
    return _path_of(call.func.value) if isinstance(call.func, ast.Attribute) else []


def _parsed_path(subject: str) -> _Path:
    try:
        return _path_of(ast.parse(subject, mode="eval").body)
    except (SyntaxError, ValueError):  # a name that was cut short or masked
        return []


def _path_of(node: ast.AST) -> _Path:
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(value=owner, attr=name):
            return [*_path_of(owner), name]
        case ast.Subscript(value=owner, slice=key):
            return [*_path_of(owner), key]
        case ast.Call(func=ast.Attribute(value=owner, attr="setdefault" | "get"), args=[key, *_]):
            return [*_path_of(owner), key]
    return []


def _is_same(written: _Path, path: _Path) -> bool:
    """By the last name and the keys after it, since `trainer.losses` is `self.losses` in the source."""
    for in_source, at_run_time in zip(reversed(written), reversed(path), strict=False):
        if isinstance(in_source, str) or isinstance(at_run_time, str):
            return in_source == at_run_time
        if _differ(in_source, at_run_time):
            return False
    return False


def _differ(written: ast.expr | None, key: ast.expr | None) -> bool:
    return isinstance(written, ast.Constant) and isinstance(key, ast.Constant) and written.value != key.value


def _variable_keys(handover: _Handover) -> dict[str, ast.expr]:
    """The variables that the receiver is indexed by, each with the key that it had."""
    pairs = zip(reversed(handover.receiver), reversed(handover.path), strict=False)
    return {name.id: key for name, key in pairs if isinstance(name, ast.Name) and not isinstance(key, str)}


def _last_key(path: _Path) -> ast.expr | None:
    return next((step for step in reversed(path) if not isinstance(step, str)), None)
