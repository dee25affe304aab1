"""What the user's source says about a holder: which line adds to it, and whether anything bounds it.

A replay buffer that takes an hour to fill looks just like a leak until then, but its code says otherwise.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.common.user_code import frame_at
from watchtrain.records.stacks import Frame

_MAX_SOURCE_LINES = 3000
_ADDING = frozenset(("append", "appendleft", "extend", "add", "insert", "update", "setdefault"))
_REMOVING = frozenset(("pop", "popleft", "popitem", "remove", "discard", "heappop", "heappushpop"))
_LOOPS = (ast.For, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LAST_NAME = re.compile(r"""(\w+)((?:\[[^\]]*\])*)$""")
_CACHE = re.compile(r"cache|memo(?!ry)", re.I)
_MIN_LENGTH = re.compile(r"batch|\bbs\b|\bmin|warm|start", re.I)
_CAPACITY = re.compile(r"capacity|max_?(?:size|len)|(?:buffer|memory|queue)_size|limit", re.I)
_COUNTING = re.compile(r"\b(?:t?range|count|cycle)\([^,]*\)")
# Conditions that do not stop being true as the run goes on.
_ALWAYS_AGAIN = re.compile(r"__name__|%|\btrain(?:ing)?\b|\brank\b|debug|verbose")


class Usage(NamedTuple):
    where: Frame | None = None
    written: str = ""
    is_trimmed: bool = False  # items are taken out of it
    is_capped: bool = False  # its length is compared with something, or only missing keys are added
    is_emptied: bool = False  # it starts afresh, as with each epoch
    is_conditional: bool = False  # it is added to under a condition that may cease to hold


class _Place(NamedTuple):
    node: ast.AST
    function: ast.FunctionDef | ast.AsyncFunctionDef | None
    loops: tuple[ast.For | ast.While, ...]  # around it, within that function
    is_conditional: bool


def is_named_as_cache(name: str) -> bool:
    return _CACHE.search(name) is not None


@functools.lru_cache(maxsize=256)
def usage_of(name: str, files: tuple[str, ...], *, is_tensor: bool) -> Usage:
    """`name` is a path such as `trainer.history['loss']`, which the source may call `self.history[key]`."""
    match = _LAST_NAME.search(name)
    if match is None:
        return Usage()
    keys = tuple(re.findall(r"\[([^\]]*)\]", match[2]))
    holder = _Holder(match[1], keys, name[: match.start()].endswith("."))
    found = [_usage_in(file, holder, is_tensor) for file in dict.fromkeys(files)]
    adding = max(found, key=lambda usage: (bool(usage.written), bool(usage.where)), default=Usage())
    return adding._replace(
        is_trimmed=any(usage.is_trimmed for usage in found),
        is_capped=any(usage.is_capped for usage in found),
        is_emptied=any(usage.is_emptied for usage in found),
    )


def _usage_in(file: str, holder: "_Holder", is_tensor: bool) -> Usage:
    places = list(_places(file, holder.word))
    nodes = [place.node for place in places]
    trimmed, capped = any(map(holder.is_trimmed_by, nodes)), any(map(holder.is_capped_by, nodes))
    cleared = any(map(holder.is_cleared_by, nodes))
    bindings = [place for place in places if holder.is_bound_by(place.node)]
    adding = [(place, written) for place in places if (written := holder.added_to_by(place.node))]
    if not adding:
        # A tensor's graph also grows where it is merely assigned one that does.
        computed = [place for place in bindings if is_tensor and _is_computed(place.node)]
        return Usage(_frame(file, computed[-1]) if computed else None, "", trimmed, capped, cleared)
    place, written = min(adding, key=lambda pair: _unlikelihood(pair[0], pair[1], holder))
    local = [
        other for other in bindings if other.function is place.function and isinstance(written, ast.Name)
    ]
    bindings = local or bindings
    emptied = cleared or len(bindings) > 1 or any(map(_is_repeated, bindings))
    emptied |= bool(local) and _is_one_pass(place)
    return Usage(_frame(file, place), ast.unparse(written), trimmed, capped, emptied, place.is_conditional)


class _Holder(NamedTuple):
    """Recognises a holder in source, whatever the object that owns it is called there."""

    word: str
    keys: tuple[str, ...]
    is_attribute: bool

    def is_written_as(self, node: ast.AST, depth: int | None = None) -> bool:
        """With `depth`, only that many keys follow the name: it is a container around the holder."""
        for key in reversed(self.keys[:depth]):
            if not isinstance(node, ast.Subscript):
                return False
            if isinstance(node.slice, ast.Constant) and repr(node.slice.value) != key:
                return False
            node = node.value
        if isinstance(node, ast.Attribute):
            return node.attr == self.word
        return isinstance(node, ast.Name) and node.id == self.word

    def is_within(self, node: ast.AST) -> bool:
        return any(self.is_written_as(node, depth) for depth in range(len(self.keys) + 1))

    def added_to_by(self, node: ast.AST) -> ast.AST | None:
        """The holder as it is written there."""
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _ADDING:
                return owner if self.is_written_as(owner) else None
            case ast.AugAssign(target=target):
                return target if self.is_written_as(target) else None
        for assigned in _targets(node):
            if isinstance(assigned, ast.Subscript) and self.is_written_as(assigned.value):
                return assigned.value
            if self.is_written_as(assigned) and self._is_read_by(node) and not self.is_trimmed_by(node):
                return assigned
        return None

    def is_bound_by(self, node: ast.AST) -> bool:
        return any(map(self.is_within, _targets(node))) and not self._is_read_by(node)

    def is_trimmed_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method), args=arguments) if (
                method in _REMOVING
            ):
                return any(map(self.is_written_as, (owner, *arguments[:1])))
            case ast.Delete(targets=targets):
                return any(
                    isinstance(part, ast.Subscript) and self.is_written_as(part.value) for part in targets
                )
            case ast.Assign(value=ast.Subscript(slice=ast.Slice())):
                return any(map(self.is_written_as, _targets(node))) and self._is_read_by(node)
        return False

    def is_cleared_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr="clear")):
                return self.is_within(owner)
        return False

    def is_capped_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr="get")):
                return self.is_written_as(owner)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                return self.is_written_as(container)
            case ast.Compare(left=left, comparators=others):
                sides = left, *others
                is_emptiness = any(isinstance(side, ast.Constant) and side.value in (0, 1) for side in sides)
                is_least = is_emptiness or _MIN_LENGTH.search(ast.unparse(node).replace(self.word, ""))
                return not is_least and any(map(self._is_its_length, sides))
            case ast.If(test=test):
                return _CAPACITY.search(ast.unparse(test)) is not None
            case ast.ExceptHandler(type=ast.Name(id="KeyError")):
                return True
        return False

    def _is_its_length(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Name(id="len"), args=[measured]):
                return self.is_written_as(measured)
        return False

    def _is_read_by(self, assignment: ast.AST) -> bool:
        return any(map(self.is_written_as, ast.walk(getattr(assignment, "value", None) or ast.Pass())))


def _unlikelihood(place: _Place, written: ast.AST, holder: _Holder) -> tuple[bool, bool, bool]:
    """One name may be used in several functions: the likeliest is of the holder's own form, in a loop."""
    text = ast.unparse(place.node)
    is_plain_number = ".item()" in text or "float(" in text
    return ("." in ast.unparse(written)) != holder.is_attribute, is_plain_number, not place.loops


def _is_computed(assignment: ast.AST) -> bool:
    return not isinstance(getattr(assignment, "value", None), ast.Constant)


def _is_repeated(place: _Place) -> bool:
    return bool(place.loops or (place.function and re.search("reset|clear|epoch", place.function.name)))


def _is_one_pass(place: _Place) -> bool:
    """Its function goes over some data once, and so is called for each epoch."""
    if place.function is None or place.function.name == "main" or len(place.loops) != 1:
        return False
    loop = place.loops[0]
    return isinstance(loop, ast.For) and not _COUNTING.search(ast.unparse(loop.iter))


def _targets(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Assign(targets=targets):
            return [part for target in targets for part in getattr(target, "elts", [target])]
        case ast.AnnAssign(target=target):
            return [target]
    return []


def _frame(file: str, place: _Place) -> Frame:
    return frame_at(
        file, getattr(place.node, "lineno", 0), place.function.name if place.function else "<module>"
    )


def _places(file: str, word: str) -> Iterator[_Place]:
    """The nodes whose lines hold the word, in the order of the source."""
    lines = linecache.getlines(file)
    numbers = [number for number, line in enumerate(lines, 1) if word in line]
    if not numbers or len(lines) > _MAX_SOURCE_LINES:
        return
    try:
        stack = [_Place(ast.parse("".join(lines), file), None, (), False)]
    except (SyntaxError, ValueError):  # it has been edited since the script started
        return
    while stack:
        node, function, loops, is_conditional = place = stack.pop()
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", len(lines))
        if any(first <= number <= last for number in numbers):
            yield place
            if isinstance(node, _FUNCTIONS):
                function, loops, is_conditional = node, (), False
            elif isinstance(node, _LOOPS):
                loops = (*loops, node)
            elif isinstance(node, ast.If) and not _ALWAYS_AGAIN.search(ast.unparse(node.test)):
                is_conditional = True
            children = list(ast.iter_child_nodes(node))
            stack += [_Place(child, function, loops, is_conditional) for child in reversed(children)]
