"""How many items a `for` loop has, and which one it is at."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from watchtrain.collector.progress.expressions import Values, path_of, paths_in
from watchtrain.records.progress import loader_at
from watchtrain.rules.source_places import called_name

# These give the items of their first argument. Any other function may give more or fewer.
_SAME_ITEMS = frozenset(
    ("tqdm", "tqdm_notebook", "track", "progress_bar", "master_bar", "wrap", "log_every", "iter", "list")
)
_REORDERING = frozenset(("reversed", "sorted"))
_REPEATING = frozenset(("cycle", "repeat", "chain", "from_iterable", "islice", "zip_longest"))
_RANGES = frozenset(("range", "trange", "arange"))


class Place(NamedTuple):
    """A loop's place at one step. Either may be unknown."""

    iteration: int | None = None  # from zero
    length: int | None = None


class Header:
    """Reads one loop's header."""

    def __init__(self, values: Values, overwritten: Collection[str], line: int) -> None:
        """`overwritten` are the variables that the loop's body assigns to."""
        self._values = values
        self._overwritten = overwritten
        self._opened = loader_at(line)
        self.strides: dict[str, int] = {}  # of the loop's variables that count

    def place(self, items: ast.expr, target: ast.expr | None) -> Place:
        if isinstance(items, (ast.List, ast.Tuple)):
            is_spread = any(isinstance(item, ast.Starred) for item in items.elts)
            return Place(None, None if is_spread else len(items.elts))
        if isinstance(items, ast.Subscript) and isinstance(items.slice, ast.Name):  # as `loaders[phase]`
            items = ast.Subscript(items.value, ast.Constant(self._values.scope.values.get(items.slice.id)))
        if path := path_of(items):
            place = Place() if path in self._overwritten else self._of_variable(path, target)
            if place != Place() or "." not in path:  # an attribute may be a property that gives a loader
                return place
        if isinstance(items, ast.Call):
            return self._of_call(items, target)
        return self._of_variable(self._opened, None)

    def _of_variable(self, path: str, target: ast.expr | None) -> Place:
        scope = self._values.scope
        if path in scope.ranges:
            return self._of_range(*scope.ranges[path], target)
        fetched = scope.fetched.get(path)
        return Place(fetched - 1 if fetched else None, next(iter(scope.shapes.get(path, ())), None))

    def _of_call(self, call: ast.Call, target: ast.expr | None) -> Place:
        name = called_name(call)
        arguments = call.args
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        numbers = [self._values.whole(argument) for argument in arguments]
        if name in _RANGES and 1 <= len(arguments) <= 3:
            start, stop, stride = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
            changing = {*self._overwritten, path_of(target) if target else None}
            if len(arguments) > 1 and not changing.isdisjoint(paths_in(arguments[0])):
                start = 0 if stride == 1 else None  # as in `for step in range(step, total)`
            return self._of_range(start, stop, stride, target) if start is not None and stride else Place()
        if name == "count":
            start, stride = [*numbers, *(0, 1)[len(numbers) :]][:2]
            start = self._values.whole(keywords["start"]) if "start" in keywords else start
            return self._of_range(start, None, stride, target) if start is not None and stride else Place()
        if name == "split" and isinstance(call.func, ast.Attribute) and arguments:
            return self._of_split(call.func.value, arguments)
        if not arguments:
            return self._of_variable(self._opened, None)
        if name == "enumerate":
            return self._of_enumerate(arguments[0], [*arguments[1:], keywords.get("start")][0], target)
        if name == "zip":
            return self._of_zip(arguments, target)
        if name == "islice" and len(arguments) == 2:
            inner = self.place(arguments[0], target)
            return Place(inner.iteration, numbers[1] and min(numbers[1], inner.length or numbers[1]))
        if name in ("randperm", "permutation"):
            return Place(None, numbers[0])
        if name in _REORDERING:
            return Place(None, self.place(arguments[0], None).length)
        if name in _SAME_ITEMS:
            inner = self.place(arguments[0], target)
            stated = self._values.whole(keywords["total"]) if "total" in keywords else None
            return Place(inner.iteration, inner.length or stated)
        return Place() if name in _REPEATING else self._of_variable(self._opened, None)

    def _of_range(self, start: int, stop: int | None, stride: int, target: ast.expr | None) -> Place:
        length = None if stop is None else max(-((start - stop) // stride), 0)
        path = path_of(target) if target else None
        value = self._values.whole(target) if target and path not in self._overwritten else None
        if value is None or path is None or (value - start) % stride:
            return Place(None, length)
        self.strides[path] = stride
        return Place((value - start) // stride, length)

    def _of_enumerate(self, items: ast.expr, start: ast.expr | None, target: ast.expr | None) -> Place:
        counter, item = _parts(target, 2)
        inner = self.place(items, item)
        first = self._values.whole(start) if start else 0
        index = None if first is None else self._of_range(first, None, 1, counter).iteration
        return Place(inner.iteration if index is None else index, inner.length)

    def _of_zip(self, arguments: list[ast.expr], target: ast.expr | None) -> Place:
        places = list(map(self.place, arguments, _parts(target, len(arguments))))
        lengths = [
            place.length
            for argument, place in zip(arguments, places, strict=True)
            if not (isinstance(argument, ast.Call) and called_name(argument) in ("cycle", "count", "repeat"))
        ]
        index = next((place.iteration for place in places if place.iteration is not None), None)
        # A range that is zipped with a stream of unknown length is there to cut it short.
        has_range = any(isinstance(one, ast.Call) and called_name(one) in _RANGES for one in arguments)
        known = [length for length in lengths if length is not None]
        return Place(index, min(known) if known and (has_range or known == lengths) else None)

    def _of_split(self, owner: ast.expr, arguments: list[ast.expr]) -> Place:
        """`tensor.split(size)` or `torch.split(tensor, size)`."""
        if path_of(owner) == "torch":
            owner, *arguments = arguments
        rows = self.place(owner, None).length
        size = self._values.whole(arguments[0]) if len(arguments) == 1 else None
        return Place(None, -(-rows // size) if rows and size else None)


def _parts(target: ast.expr | None, count: int) -> list[ast.expr | None]:
    if isinstance(target, (ast.Tuple, ast.List)) and len(target.elts) == count:
        return list(target.elts)
    return [None] * count
