"""What the user's source says about a variable: which line adds to it, and whether anything bounds it.

A replay buffer that takes an hour to fill looks just like a leak until then, but its code says otherwise.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from watchtrain.records.observations import VariableGrowth, VariableUse
from watchtrain.records.stacks import Frame
from watchtrain.rules import shared_meters
from watchtrain.rules.source_places import LOOPS, Guard, Place, assigned_by, called_name, frame_of, places_in

_ADDING = frozenset(("append", "appendleft", "extend", "add", "insert", "update", "setdefault"))
_REMOVING = frozenset(("pop", "popleft", "popitem", "remove", "discard", "heappop", "heappushpop"))
_COUNTING = frozenset(("range", "trange", "count", "cycle"))
_LAST_NAME = re.compile(r"(\w+)((?:\[[^\]]*\])*)$")
# A condition may be what ends a variable's growth. These confirm that it is not: they stay true, or recur.
_ALWAYS_AGAIN = re.compile(r"__name__|%|\btrain(?:ing)?\b|\brank\b|debug|verbose")


def parse(lines: Sequence[str]) -> ast.Module | None:
    try:
        return ast.parse("".join(lines))
    except (SyntaxError, ValueError, RecursionError):  # the trainer's Python may be newer than this one
        return None


def use_of(growth: VariableGrowth, trees: Mapping[str, ast.Module]) -> VariableUse:
    """Its name is a path such as `trainer.history['loss']`, which the source may call `self.history[key]`."""
    unknown = VariableUse(growth.rank, growth.subject)
    match = _LAST_NAME.search(growth.subject)
    if match is None:
        return unknown
    keys = tuple(re.findall(r"\[([^\]]*)\]", match[2]))
    holder = _Holder(match[1], keys, growth.subject[: match.start()].endswith("."))
    places = {file: list(places_in(tree)) for file, tree in trees.items()}
    found = [_use_in(file, in_file, holder, growth) for file, in_file in places.items()]
    adding = max(found, key=lambda use: (bool(use.written), bool(use.where)), default=unknown)
    if growth.holds in ("chain", "graphs") and (caller := _caller(growth, adding, holder, places)):
        adding = adding._replace(where=caller.where, passed=caller.passed, passed_key=caller.key)
    return adding._replace(
        is_trimmed=any(use.is_trimmed for use in found),
        is_looked_up=any(use.is_looked_up for use in found),
        is_emptied=any(use.is_emptied for use in found),
    )


def skipping_line(forward: Frame, tree: ast.Module) -> Frame:
    """The first `continue` between a forward pass and the next `backward`, or else the forward pass."""
    loops = [node for node in ast.walk(tree) if isinstance(node, LOOPS) and _spans(node, forward.line)]
    later = [
        node for loop in loops[-1:] for node in ast.walk(loop) if getattr(node, "lineno", 0) >= forward.line
    ]
    backwards = [node.lineno for node in later if isinstance(node, ast.Attribute) and node.attr == "backward"]
    first = min((node.lineno for node in later if isinstance(node, ast.Continue)), default=None)
    if first is None or first > min(backwards, default=first):
        return forward
    return Frame(forward.file, first, forward.function, True)


def _caller(
    growth: VariableGrowth, use: VariableUse, holder: "_Holder", places: Mapping[str, list[Place]]
) -> shared_meters.Caller | None:
    if use.where is None:
        return shared_meters.caller_of_unread(growth.subject, places)
    for place in places[use.where.file]:
        if getattr(place.node, "lineno", 0) == use.where.line and (written := holder.added_to_by(place.node)):
            return shared_meters.caller_of(growth.subject, use.where.file, place, written, places)
    return None


def _use_in(file: str, places: list[Place], holder: "_Holder", growth: VariableGrowth) -> VariableUse:
    nodes = [place.node for place in places]
    use = VariableUse(
        growth.rank,
        growth.subject,
        is_trimmed=any(map(holder.is_trimmed_by, nodes)),
        is_looked_up=any(map(holder.is_looked_up_by, nodes)),
        is_emptied=any(map(holder.is_cleared_by, nodes)),
    )
    bindings = [place for place in places if holder.is_bound_by(place.node)]
    adding = [(place, written) for place in places if (written := holder.added_to_by(place.node))]
    if not adding:
        # A tensor's graph also grows where it is merely assigned one that does.
        computed = [place for place in bindings if growth.kind == "tensor" and _is_computed(place.node)]
        return use._replace(where=frame_of(file, computed[-1]) if computed else None)
    place, written = min(adding, key=lambda pair: _unlikelihood(pair[0], pair[1], holder))
    is_name = isinstance(written, ast.Name)
    local = [other for other in bindings if is_name and other.function is place.function]
    bindings = local or bindings
    starts_afresh = len(bindings) > 1 or any(_is_repeated(binding, place, is_name) for binding in bindings)
    return use._replace(
        where=frame_of(file, place),
        written=ast.unparse(written),
        is_capped=any(holder.is_capped_by(guard) for guard in place.guards),
        is_emptied=use.is_emptied or starts_afresh or (bool(local) and _is_one_pass(place, places)),
        is_conditional=any(
            guard.is_branch and not _ALWAYS_AGAIN.search(ast.unparse(guard.test)) for guard in place.guards
        ),
    )


class _Holder(NamedTuple):
    """Recognises a variable in source, whatever the object that owns it is called there."""

    word: str
    keys: tuple[str, ...]
    is_attribute: bool

    def is_written_as(self, node: ast.AST, depth: int | None = None) -> bool:
        """With `depth`, only that many keys follow the name: it is a container around the variable."""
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
        """The variable as it is written there."""
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _ADDING:
                return owner if self.is_written_as(owner) else None
            case ast.AugAssign(target=target):
                return target if self.is_written_as(target) else None
        for assigned in assigned_by(node):
            if isinstance(assigned, ast.Subscript) and self.is_written_as(assigned.value):
                return assigned.value
            if self.is_written_as(assigned) and self._is_read_by(node) and not self.is_trimmed_by(node):
                return assigned
        return None

    def is_bound_by(self, node: ast.AST) -> bool:
        return any(map(self.is_within, assigned_by(node))) and not self._is_read_by(node)

    def is_trimmed_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method), args=arguments):
                return method in _REMOVING and any(map(self.is_written_as, (owner, *arguments[:1])))
            case ast.Delete(targets=targets):
                return any(
                    isinstance(part, ast.Subscript) and self.is_written_as(part.value) for part in targets
                )
            case ast.Assign(value=ast.Subscript(slice=ast.Slice())):
                return any(map(self.is_written_as, assigned_by(node))) and self._is_read_by(node)
        return False

    def is_cleared_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr="clear")):
                return self.is_within(owner)
        return False

    def is_looked_up_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr="get" | "setdefault")):
                return self.is_written_as(owner)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                return self.is_written_as(container)
            case ast.Subscript(value=owner, ctx=ast.Load()):
                return self.is_written_as(owner)
        return False

    def is_capped_by(self, guard: Guard) -> bool:
        """As by `if len(buffer) < capacity`, or `if not self.count >= capacity`."""
        match guard.test:
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                return self.is_capped_by(Guard(inner, not guard.outcome))
            case ast.BoolOp(op=operator, values=parts) if isinstance(operator, ast.And) == guard.outcome:
                return any(self.is_capped_by(Guard(part, guard.outcome)) for part in parts)
            case ast.Compare(left=left, ops=[order], comparators=[right]):
                if self._is_its_length(left) or self._is_its_length(right):
                    return True
                stays_below = isinstance(order, (ast.Lt, ast.LtE) if guard.outcome else (ast.Gt, ast.GtE))
                return stays_below and isinstance(left, (ast.Name, ast.Attribute)) and not _is_fraction(right)
        return False

    def _is_its_length(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Name(id="len"), args=[measured]):
                return self.is_written_as(measured)
        return False

    def _is_read_by(self, assignment: ast.AST) -> bool:
        return any(map(self.is_written_as, ast.walk(getattr(assignment, "value", None) or ast.Pass())))


def _is_fraction(node: ast.AST) -> bool:
    """What stays below such a number is a loss or a probability, and no count."""
    return isinstance(node, ast.Constant) and isinstance(node.value, float) and not node.value.is_integer()


def _unlikelihood(place: Place, written: ast.AST, holder: _Holder) -> tuple[bool, bool, bool]:
    """One name may be used in several functions: the likeliest is of the variable's own form, in a loop."""
    text = ast.unparse(place.node)
    is_plain_number = ".item()" in text or "float(" in text
    return ("." in ast.unparse(written)) != holder.is_attribute, is_plain_number, not place.loops


def _is_computed(assignment: ast.AST) -> bool:
    return not isinstance(getattr(assignment, "value", None), ast.Constant)


def _is_repeated(binding: Place, adding: Place, is_name: bool) -> bool:
    """It is in a loop, or resets an attribute in a method of its own, which can be called at any time."""
    method = binding.function
    is_reset = (
        not is_name and method is not None and method is not adding.function and method.name != "__init__"
    )
    return bool(binding.loops) or is_reset


def _is_one_pass(place: Place, places: list[Place]) -> bool:
    """Its function goes over some data once, and may be called for each epoch."""
    if place.function is None or len(place.loops) != 1 or not isinstance(place.loops[0], ast.For):
        return False
    if any(called_name(node) in _COUNTING for node in ast.walk(place.loops[0].iter)):
        return False
    calls = [other for other in places if called_name(other.node) == place.function.name]
    return not calls or any(call.loops or call.function for call in calls)


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)
