"""What the user's source says about a holder: which line adds to it, and whether anything bounds it.

A replay buffer that takes an hour to fill looks just like a leak until then, but its code says otherwise.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.records.stacks import Frame
from watchtrain.trainer.frames import frame_at

_MOST_SOURCE_LINES = 3000
_ADDING = frozenset(("append", "appendleft", "extend", "add", "insert", "update", "setdefault"))
_REMOVING = frozenset(("pop", "popleft", "popitem", "remove", "discard", "heappop", "heappushpop"))
_LOOPS = (ast.For, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LAST_NAME = re.compile(r"""(\w+)((?:\[[^\]]*\])*)$""")
_STORES = re.compile(r"cache|memo|replay|buffer|pool|bank|queue", re.I)


class Usage(NamedTuple):
    where: Frame | None = None
    written: str = ""
    is_trimmed: bool = False  # items are taken out of it
    is_capped: bool = False  # its length is compared with something, or only missing keys are added
    is_emptied: bool = False  # it starts afresh, as with each epoch


class _Place(NamedTuple):
    node: ast.AST
    function: ast.FunctionDef | ast.AsyncFunctionDef | None
    loops: int  # around it, within that function


def is_named_as_store(name: str) -> bool:
    return _STORES.search(name) is not None


@functools.lru_cache(maxsize=256)
def usage_of(name: str, files: tuple[str, ...], *, is_tensor: bool) -> Usage:
    """`name` is a path such as `trainer.history['loss']`, which the source may call `self.history[key]`."""
    match = _LAST_NAME.search(name)
    if match is None:
        return Usage()
    word, keys = match[1], re.findall(r"\[([^\]]*)\]", match[2])
    is_attribute = name[: match.start()].endswith(".")
    found = [_usage_in(file, word, keys, is_attribute, is_tensor) for file in dict.fromkeys(files)]
    adding = next((usage for usage in found if usage.where), Usage())
    return adding._replace(
        is_trimmed=any(usage.is_trimmed for usage in found),
        is_capped=any(usage.is_capped for usage in found),
        is_emptied=any(usage.is_emptied for usage in found),
    )


def _usage_in(file: str, word: str, keys: list[str], is_attribute: bool, is_tensor: bool) -> Usage:
    def is_it(node: ast.AST, depth: int = len(keys)) -> bool:
        for key in reversed(keys[:depth]):
            if not isinstance(node, ast.Subscript):
                return False
            if isinstance(node.slice, ast.Constant) and repr(node.slice.value) != key:
                return False
            node = node.value
        if isinstance(node, ast.Attribute):
            return node.attr == word
        return isinstance(node, ast.Name) and node.id == word

    def mentions(node: ast.AST) -> bool:
        return any(map(is_it, ast.walk(node)))

    def is_length(node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and ast.unparse(node.func) == "len" and any(map(is_it, node.args))

    adding: list[tuple[_Place, ast.AST]] = []
    assigned: list[_Place] = []
    bindings: list[tuple[_Place, ast.AST]] = []
    trimmed = capped = cleared = False
    for place in _places(file, word):
        node = place.node
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method, owner = node.func.attr, node.func.value
            if method in _ADDING and is_it(owner):
                adding.append((place, owner))
            trimmed |= method in _REMOVING and any(map(is_it, (owner, *node.args[:1])))
            cleared |= method == "clear" and any(is_it(owner, depth) for depth in range(len(keys) + 1))
            capped |= method == "get" and is_it(owner)
        elif isinstance(node, ast.AugAssign) and is_it(node.target):
            adding.append((place, node.target))
        elif isinstance(node, ast.Delete):
            trimmed |= any(
                isinstance(target, ast.Subscript) and is_it(target.value) for target in node.targets
            )
        elif isinstance(node, ast.Compare):
            sides = node.left, *node.comparators
            has_bound = not any(isinstance(side, ast.Constant) and side.value in (0, 1) for side in sides)
            capped |= has_bound and any(map(is_length, sides))
            capped |= isinstance(node.ops[0], (ast.In, ast.NotIn)) and is_it(node.comparators[0])
        elif isinstance(node, ast.ExceptHandler):
            capped |= node.type is not None and ast.unparse(node.type) == "KeyError"
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            for target in _targets(node):
                if isinstance(target, ast.Subscript) and is_it(target.value):
                    adding.append((place, target.value))
                elif is_it(target) and mentions(node.value):
                    is_slice = isinstance(node.value, ast.Subscript) and isinstance(
                        node.value.slice, ast.Slice
                    )
                    trimmed |= is_slice
                    adding += [] if is_slice else [(place, target)]
                elif any(is_it(target, depth) for depth in range(len(keys) + 1)):
                    assigned.append(place)
                    bindings.append((place, target))
    if is_tensor and not adding:
        adding = [(place, target) for place, target in bindings if place.loops or len(bindings) > 1]
    if not adding:
        return Usage(None, "", trimmed, capped, cleared)
    # The same name may be used in several functions: the likeliest is of the holder's own form, in a loop.
    place, written = min(adding, key=lambda pair: _likelihood(*pair, is_attribute))
    if isinstance(written, ast.Name) and any(other.function is place.function for other in assigned):
        assigned = [other for other in assigned if other.function is place.function]
    once_a_call = (
        place.function is not None and place.function.name != "main" and place.loops == 1 and not is_attribute
    ) and any(other.function is place.function for other in assigned)
    emptied = cleared or once_a_call or len(assigned) > 1 or any(map(_is_repeated, assigned))
    function = place.function.name if place.function else "<module>"
    where = frame_at(file, getattr(place.node, "lineno", 0), function)
    return Usage(where, ast.unparse(written), trimmed, capped, emptied)


def _likelihood(place: _Place, written: ast.AST, is_attribute: bool) -> tuple[bool, bool, bool]:
    text = ast.unparse(place.node)
    is_plain_number = ".item()" in text or "float(" in text or ".detach()" in text
    return ("." in ast.unparse(written)) != is_attribute, is_plain_number, not place.loops


def _is_repeated(place: _Place) -> bool:
    return bool(place.loops or (place.function and re.search("reset|clear|epoch", place.function.name)))


def _targets(node: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [
        part for target in targets for part in (target.elts if isinstance(target, ast.Tuple) else [target])
    ]


def _places(file: str, word: str) -> Iterator[_Place]:
    """The nodes whose lines hold the word, in the order of the source."""
    lines = linecache.getlines(file)
    numbers = [number for number, line in enumerate(lines, 1) if word in line]
    if not numbers or len(lines) > _MOST_SOURCE_LINES:
        return
    try:
        stack = [_Place(ast.parse("".join(lines)), None, 0)]
    except (SyntaxError, ValueError):  # it has been edited since the script started
        return
    while stack:
        node, function, loops = place = stack.pop()
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", len(lines))
        if any(first <= number <= last for number in numbers):
            yield place
            if isinstance(node, _FUNCTIONS):
                function, loops = node, 0
            inside = loops + isinstance(node, _LOOPS)
            stack += [_Place(child, function, inside) for child in ast.iter_child_nodes(node)][::-1]
