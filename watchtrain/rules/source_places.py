"""Walks a parsed file, and tells for each node in which function, loops and conditions it lies."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.records.stacks import Frame

LOOPS = (ast.For, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Guard(NamedTuple):
    """A node is reached only if this test has this outcome."""

    test: ast.expr
    outcome: bool
    is_branch: bool = False  # the node is inside that `if`, and does not merely come after its early exit


class Place(NamedTuple):
    node: ast.AST
    function: ast.FunctionDef | ast.AsyncFunctionDef | None
    # Within that function.
    loops: tuple[ast.For | ast.While, ...]
    guards: tuple[Guard, ...]


def called_name(node: ast.AST) -> str:
    """`ceil` for `math.ceil(x)`, and "" for anything that calls no name."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def assigned_by(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Assign(targets=targets):
            return [part for target in targets for part in getattr(target, "elts", [target])]
        case ast.AnnAssign(target=target):
            return [target]
    return []


def frame_of(file: str, place: Place) -> Frame:
    function = place.function.name if place.function else "<module>"
    return Frame(file, getattr(place.node, "lineno", 0), function, True)


def places_in(tree: ast.Module) -> Iterator[Place]:
    """Every node, in the order of the source."""
    stack = [Place(tree, None, (), ())]
    while stack:
        place = stack.pop()
        yield place
        stack += reversed(list(_children(place)))


def _children(place: Place) -> Iterator[Place]:
    node = place.node
    if isinstance(node, _FUNCTIONS):
        place = Place(node, node, (), ())
    elif isinstance(node, LOOPS):
        place = place._replace(loops=(*place.loops, node))
    for field, value in ast.iter_fields(node):
        guards = place.guards
        if isinstance(node, ast.If) and field != "test":
            guards = (*guards, Guard(node.test, field == "body", is_branch=True))
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield Place(child, place.function, place.loops, guards)
            if isinstance(child, ast.If) and isinstance(child.body[-1], (ast.Return, ast.Continue)):
                guards = (*guards, Guard(child.test, False))
