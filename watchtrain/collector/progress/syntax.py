"""Finds things in a function's source: the way to a line, what is assigned, and where it trains."""

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from watchtrain.collector.progress.expressions import path_of
from watchtrain.rules.source_places import LOOPS, called_name

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Guard(NamedTuple):
    """A statement is reached only if this test has this outcome."""

    test: ast.expr
    outcome: bool


class Statement(NamedTuple):
    node: ast.stmt
    guards: tuple[Guard, ...]
    loops: tuple[ast.For | ast.While, ...]  # both from the block that was searched


class Assignment(NamedTuple):
    path: str
    statement: Statement


def statements(
    block: Sequence[ast.stmt], guards: tuple[Guard, ...] = (), loops: tuple[ast.For | ast.While, ...] = ()
) -> Iterator[Statement]:
    """All that the block runs itself, so not the bodies of the functions that it defines."""
    for node in block:
        yield Statement(node, guards, loops)
        if isinstance(node, ast.If):
            yield from statements(node.body, (*guards, Guard(node.test, True)), loops)
            yield from statements(node.orelse, (*guards, Guard(node.test, False)), loops)
        elif isinstance(node, LOOPS):
            yield from statements(node.body, guards, (*loops, node))
            yield from statements(node.orelse, guards, loops)
        elif isinstance(node, ast.Try):
            yield from statements([*node.body, *node.orelse, *node.finalbody], guards, loops)
            for handler in node.handlers:
                caught = handler.type or ast.Name("BaseException")  # a test whose outcome is never known
                if path_of(caught) != "KeyboardInterrupt":
                    yield from statements(handler.body, (*guards, Guard(caught, True)), loops)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                yield from statements(case.body, (*guards, Guard(ast.Name("match"), True)), loops)
        elif isinstance(node, ast.With):
            yield from statements(node.body, guards, loops)


def holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def functions_in(block: Sequence[ast.stmt]) -> Iterator[Function]:
    """Each before those inside it. Expressions are not entered, which makes it quick on a large file."""
    for node, _, _ in statements(block):
        if isinstance(node, Function):
            yield node
        if isinstance(node, Function | ast.ClassDef):
            yield from functions_in(node.body)


def statement_at(block: Sequence[ast.stmt], line: int) -> Statement | None:
    found = [statement for statement in statements(block) if holds(statement.node, line)]
    return found[-1] if found else None


def targets_of(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.Tuple, ast.List)):
        for part in node.elts:
            yield from targets_of(part)
    elif path := path_of(node):
        yield path


def assignments(block: Sequence[ast.stmt]) -> Iterator[Assignment]:
    for statement in statements(block):
        node = statement.node
        targets: Sequence[ast.expr] = ()
        if isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.For)):
            targets = [node.target]
        elif isinstance(node, ast.With):
            targets = [item.optional_vars for item in node.items if item.optional_vars]
        yield from (Assignment(path, statement) for target in targets for path in targets_of(target))


def calls_in(node: ast.stmt) -> Iterator[ast.Call]:
    """Those of the statement itself, without the statements inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.expr, ast.withitem)):
            yield from (found for found in ast.walk(child) if isinstance(found, ast.Call))


def training_functions(functions: list[Function]) -> set[str]:
    """The names of the file's functions that always train, by themselves or through one another."""
    calls = {
        node.name: [call for one in statements(node.body) if not one.guards for call in calls_in(one.node)]
        for node in functions
    }
    found = {name for name, made in calls.items() if {"backward", "step"} <= set(map(called_name, made))}
    while more := {
        name
        for name, made in calls.items()
        if name not in found and any(calls_one_of(c, found) for c in made)
    }:
        found |= more
    return found


def calls_one_of(call: ast.Call, functions: set[str], owners: Collection[str] = ()) -> bool:
    """`model.train()` and `optimizer.step()` are torch's, so those names count only on `self` or `owners`."""
    owner, _, name = (path_of(call.func) or "").rpartition(".")
    return name in functions and (name not in ("train", "step") or owner in ("", "self") or owner in owners)
