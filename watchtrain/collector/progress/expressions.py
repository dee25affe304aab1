"""Works out an expression of the script's from the numbers in a snapshot. None of its code is run."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from watchtrain.records.progress import Scope
from watchtrain.rules.source_places import called_name

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: int(math.pow(base, power)) if power >= 0 else math.pow(base, power),
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "round": round,
    "ceil": math.ceil,
    "floor": math.floor,
}
# A way out for a loss that is not finite is no part of the plan.
_IN_A_HEALTHY_RUN = {"isnan": False, "isinf": False, "isfinite": True}


class UnknownValue(Exception):
    pass


def path_of(node: ast.AST) -> str | None:
    """`cfg.steps` for `cfg.steps`, `cfg["steps"]` and `cfg.get("steps")`."""
    match node:
        case ast.Name(name):
            return name
        case (
            ast.Attribute(owner, name)
            | ast.Subscript(owner, ast.Constant(str(name)))
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name)), *_])
            | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_])
        ):
            start = path_of(owner)
            return start and f"{start}.{name}"
    return None


def paths_in(node: ast.AST) -> Iterator[str]:
    if path := path_of(node):
        yield path
    else:
        for child in ast.iter_child_nodes(node):
            yield from paths_in(child)


class Values:
    def __init__(
        self, scope: Scope, hidden: Collection[str] = (), given: Mapping[str, Any] | None = None
    ) -> None:
        """The `hidden` paths, and all below them, count as unknown. `given` values replace the scope's."""
        self.scope = scope
        self._hidden = hidden
        self._known = {**scope.values, **given} if given else scope.values

    def number(self, node: ast.expr) -> int | float | None:
        try:
            value = self._value(node)
        except (UnknownValue, ArithmeticError, TypeError, ValueError, LookupError):
            return None
        return value if type(value) in (int, float) and math.isfinite(value) else None

    def whole(self, node: ast.expr) -> int | None:
        value = self.number(node)
        return value if isinstance(value, int) else None

    def truth(self, node: ast.expr) -> bool | None:
        """None if it cannot be told. One false part makes an `and` false, whatever the others are."""
        if isinstance(node, ast.BoolOp):
            decisive = isinstance(node.op, ast.Or)
            parts = [self.truth(part) for part in node.values]
            return decisive if decisive in parts else None if None in parts else not decisive
        try:
            return bool(self._value(node))
        except (UnknownValue, ArithmeticError, TypeError, ValueError, LookupError):
            return None

    def shape(self, node: ast.expr) -> tuple[int, ...]:
        """Empty if it is unknown."""
        path = path_of(node)
        if path is None or self._is_hidden(path):
            return ()
        if path in self.scope.ranges:
            return (len(range(*self.scope.ranges[path])),)
        return self.scope.shapes.get(path, ())

    def _is_hidden(self, path: str) -> bool:
        return any(path == hidden or path.startswith(hidden + ".") for hidden in self._hidden)

    def _value(self, node: ast.expr) -> Any:
        if (path := path_of(node)) and not self._is_hidden(path):
            return self._known[path]
        match node:
            case ast.Constant(value):
                return value
            case ast.BinOp(left, sign, right):
                operands = self.number(left), self.number(right)
                return _OPERATORS[type(sign)](*operands)
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](self._value(operand))
            case ast.Compare(left, [sign], [right]):
                return _OPERATORS[type(sign)](self._value(left), self._value(right))
            case ast.BoolOp(sign, [*earlier, last]):
                for part in earlier:
                    if bool(found := self._value(part)) == isinstance(sign, ast.Or):
                        return found
                return self._value(last)
            case ast.IfExp(test, body, otherwise):
                return self._value(body if self._value(test) else otherwise)
            case ast.Subscript(
                ast.Attribute(owner, "shape") | ast.Call(ast.Attribute(owner, "size"), []), dimension
            ):
                return self.shape(owner)[self._value(dimension)]
            case ast.Call():
                return self._result(node)
        raise UnknownValue

    def _result(self, call: ast.Call) -> Any:
        name = called_name(call)
        match call:
            case ast.Call(ast.Name("len"), [sized]):
                return self.shape(sized)[0]
            case ast.Call(ast.Attribute(owner, "size"), [dimension]):
                return self.shape(owner)[self._value(dimension)]
            case ast.Call(ast.Attribute(ast.Call() as inner, "any" | "all" | "item"), []):
                return self._result(inner)
        if name in _IN_A_HEALTHY_RUN:
            return _IN_A_HEALTHY_RUN[name]
        return _FUNCTIONS[name](*map(self._value, call.args))
