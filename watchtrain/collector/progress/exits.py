"""The ways out of a loop, other than running out of items."""

import ast
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.collector.progress import syntax
from watchtrain.collector.progress.expressions import Values, path_of
from watchtrain.collector.progress.syntax import Assignment, Guard, Statement
from watchtrain.rules.source_places import LOOPS

_OPPOSITES: dict[type, type] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Gt: ast.LtE,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
_EXIT_CALLS = ("sys.exit", "exit", "quit", "os._exit")
_ENDING_EXCEPTIONS = ("StopIteration", "KeyboardInterrupt", "SystemExit")  # any other is a failure
# Each `or` doubles the cases, so a contrived condition is given up on.
_MAX_CASES = 64
_MAX_FLAGS = 3  # that stand for one another


class Exit(NamedTuple):
    """The loop is left at this line once all the guards hold. With none, it is left at once."""

    guards: tuple[Guard, ...]
    line: int


class Limit(NamedTuple):
    """An exit that is taken once `gap` has risen to zero, or with `is_strict` above it."""

    gap: ast.expr
    is_strict: bool
    line: int


def exits_of(loop: ast.For | ast.While, assigned: list[Assignment], fixed: Values) -> Iterator[Exit]:
    """Those that can be taken. `fixed` knows only the values that the loop does not change."""
    written = [Exit((Guard(loop.test, False),), loop.lineno)] if isinstance(loop, ast.While) else []
    for statement in syntax.statements(loop.body):
        if _leaves(statement, loop):
            written.append(Exit(statement.guards, statement.node.lineno))
    for guards, line in written:
        yield from _cases(Exit((), line), guards, assigned, fixed, _MAX_FLAGS)


def limits_of(way_out: Exit) -> list[Limit]:
    """The exit as a comparison. An `==` has two readings: the count may rise or fall towards it."""
    match way_out.guards:
        case [Guard(ast.Compare(left, [sign], [right]), outcome)] if type(sign) in _OPPOSITES:
            kind = type(sign) if outcome else _OPPOSITES[type(sign)]
            rising = Limit(ast.BinOp(left, ast.Sub(), right), kind is ast.Gt, way_out.line)
            falling = Limit(ast.BinOp(right, ast.Sub(), left), kind is ast.Lt, way_out.line)
            if kind is ast.Eq:
                return [rising, falling]
            if kind is not ast.NotEq:
                return [rising if kind in (ast.Gt, ast.GtE) else falling]
    return []


def _leaves(statement: Statement, loop: ast.For | ast.While) -> bool:
    match statement.node:
        case ast.Return():
            return True
        case ast.Break():
            # After an inner loop's `else: continue`, a bare `break` only passes that loop's own on.
            passing_on = [
                node
                for node, following in itertools.pairwise(loop.body)
                if isinstance(node, LOOPS) and node.orelse and isinstance(following, ast.Break)
            ]
            if statement.loops:
                return statement.loops[-1] in passing_on
            return bool(statement.guards) or not passing_on
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name), [])):
            return name in _ENDING_EXCEPTIONS
        case ast.Expr(ast.Call(function, [] | [ast.Constant(0)])):
            return path_of(function) in _EXIT_CALLS
    return False


def _cases(
    known: Exit, guards: tuple[Guard, ...], assigned: list[Assignment], fixed: Values, flags_left: int
) -> list[Exit]:
    """Splits at each `or`, and drops the parts whose outcome is fixed."""
    cases = [known]
    for guard in guards:
        cases = [new for case in cases for new in _with_guard(case, guard, assigned, fixed, flags_left)]
        if len(cases) > _MAX_CASES:
            return [Exit(guards, known.line)]
    return cases


def _with_guard(
    known: Exit, guard: Guard, assigned: list[Assignment], fixed: Values, flags_left: int
) -> list[Exit]:
    test, outcome = guard
    truth = fixed.truth(test)
    if truth is not None:
        return [known] if truth == outcome else []
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _with_guard(known, Guard(test.operand, not outcome), assigned, fixed, flags_left)
    if isinstance(test, ast.BoolOp):
        parts = tuple(Guard(part, outcome) for part in test.values)
        if isinstance(test.op, ast.And) == outcome:
            return _cases(known, parts, assigned, fixed, flags_left)
        return [case for part in parts for case in _with_guard(known, part, assigned, fixed, flags_left)]
    # A flag such as `done` stands for the conditions under which the loop sets it.
    setters = [found.statement for found in assigned if found.path == path_of(test)]
    ways = [
        (node.lineno, (*guards, Guard(node.value, outcome)))
        for node, guards, _ in setters
        if isinstance(node, ast.Assign) and path_of(node.targets[0])
    ]
    if flags_left and ways and len(ways) == len(setters):
        return [
            case
            for line, guards in ways
            for case in _cases(Exit(known.guards, line), guards, assigned, fixed, flags_left - 1)
        ]
    return [Exit((*known.guards, guard), known.line)]
