"""Whether an inner loop's length is worked out from the variable of the loop around it."""

import ast

from watchtrain.collector.progress import syntax
from watchtrain.collector.progress.expressions import paths_in
from watchtrain.collector.progress.nest import Loop, Nest


def depends_on_iteration(nest: Nest, outer: Loop, inner: Loop) -> bool:
    """Follows the variable through assignments, and through the arguments of the calls on the way."""
    derived = _with_derived(outer.targets, outer.assigned)
    for depth in range(outer.site.depth, inner.site.depth):
        callee = nest.sites[depth + 1]
        function = callee.file.function_at(callee.line)
        passed = _parameters_from(derived, nest.sites[depth].statement.node, function) if function else set()
        derived = _with_derived(passed, callee.assigned)
    return isinstance(inner.node, ast.For) and _mentions(inner.node.iter, derived)


def _with_derived(paths: set[str], assigned: list[syntax.Assignment]) -> set[str]:
    derived = set(paths)
    for path, (node, _, loops) in assigned:
        if isinstance(node, ast.Assign) and not loops and _mentions(node.value, derived):
            derived.add(path)
    return derived


def _parameters_from(derived: set[str], statement: ast.stmt, function: syntax.Function) -> set[str]:
    names = [argument.arg for argument in function.args.args if argument.arg != "self"]
    passed = set()
    for call in syntax.calls_in(statement):
        given = [*zip(names, call.args, strict=False), *((word.arg, word.value) for word in call.keywords)]
        passed |= {name for name, value in given if name and _mentions(value, derived)}
    return passed


def _mentions(node: ast.expr, derived: set[str]) -> bool:
    """A call's keywords and formatted text are left out: they are mostly labels and seeds."""
    if isinstance(node, ast.JoinedStr):
        return False
    if isinstance(node, ast.Call):
        return any(_mentions(argument, derived) for argument in node.args)
    return any(f"{path}.".startswith(f"{name}.") for path in paths_in(node) for name in derived)
