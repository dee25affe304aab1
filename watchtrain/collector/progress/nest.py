"""The loops around a step, across the functions on its stack, as the source has them."""

import ast
import functools
from collections.abc import Callable, Iterator, Sequence

from watchtrain.collector.progress import syntax
from watchtrain.collector.progress.expressions import Values, path_of, paths_in
from watchtrain.collector.progress.syntax import Guard, Statement
from watchtrain.records.progress import LoopSnapshot, Scope
from watchtrain.rules.source_places import called_name

_SETTING_WEIGHTS = ("apply", "reset_parameters", "load_state_dict")  # methods of torch's modules


class SourceFile:
    def __init__(self, tree: ast.Module) -> None:
        self._body = tree.body
        self._functions = list(syntax.functions_in(tree.body))

    def function_at(self, line: int) -> syntax.Function | None:
        """The innermost one around the line."""
        around = [
            node for node in self._functions if syntax.holds(node, line) and line >= node.body[0].lineno
        ]
        return around[-1] if around else None

    def block_at(self, line: int) -> list[ast.stmt]:
        function = self.function_at(line)
        return function.body if function else self._body

    @functools.cached_property
    def training_functions(self) -> set[str]:
        return syntax.training_functions(self._functions)

    @functools.cached_property
    def changing_attributes(self) -> set[str]:
        """Those of `self` that any method but a constructor assigns to."""
        return {
            found.path
            for node in self._functions
            if not node.name.endswith("init__")
            for found in syntax.assignments(node.body)
            if found.path.startswith("self.")
        }


class Site:
    """Where one function on the stack stands."""

    def __init__(self, depth: int, line: int, file: SourceFile) -> None:
        self.depth = depth  # its place among a snapshot's scopes
        self.line = line
        self.file = file
        self.block = file.block_at(line)
        self.statement = syntax.statement_at(self.block, line) or Statement(ast.Pass(lineno=line), (), ())
        self.assigned = list(syntax.assignments(self.block))

    def guards_within(self, block: Sequence[ast.stmt], line: int, skips: tuple[type, ...]) -> list[Guard]:
        """What decides whether the block gets to the line: the `if`s around it, and earlier `skips`."""
        reached = syntax.statement_at(block, line)
        guards = list(reached.guards) if reached else []
        for node, earlier, loops in syntax.statements(block):
            if isinstance(node, skips) and node.lineno < line and not loops:
                guards += earlier[-1:]
        return guards

    def trains_later(self, after: int, functions: set[str], *, is_outside_loops: bool) -> bool:
        """Whether a further stage of training follows that line. `functions` are known to train."""
        callees = {path_of(call.func) for call in list(syntax.calls_in(self.statement.node))[:1]}
        owners = {path.rpartition(".")[0] for path in callees if path}
        other_branches = {Guard(test, not outcome) for test, outcome in self.statement.guards}
        looped = set()
        for node, guards, loops in syntax.statements(self.block):
            if node.lineno <= after or other_branches.intersection(guards):
                continue
            for call in syntax.calls_in(node):
                is_repeat = (is_outside_loops or bool(loops)) and (path_of(call.func) or "") in callees
                if is_repeat or syntax.calls_one_of(call, functions, owners):
                    return True
                if loops:
                    looped.add(called_name(call))
        return {"backward", "step"} <= looped


class Loop:
    def __init__(self, node: ast.For | ast.While, site: Site) -> None:
        self.node = node
        self.site = site
        self.assigned = list(syntax.assignments(node.body))
        self.overwritten = {found.path for found in self.assigned}
        self.targets = set(syntax.targets_of(node.target)) if isinstance(node, ast.For) else set()
        self.changing = self.overwritten | self.targets | site.file.changing_attributes
        for statement in syntax.statements(node.body):
            for call in syntax.calls_in(statement.node):
                self.changing.update(_changed_by(call))
        # These are filled in once the next loop inside it is known.
        self.guards: list[Guard] = []  # of its own function, on the way to that loop or to the step
        self.is_guarded_in_calls = False
        self.trains_elsewhere = False

    def varies(self) -> bool:
        """Whether some of its iterations may make fewer steps than others."""
        named = {path for guard in self.guards for path in paths_in(guard.test)}
        depends = any(f"{path}.".startswith(f"{name}.") for path in named for name in self.changing)
        has_call = any(isinstance(node, ast.Call) for guard in self.guards for node in ast.walk(guard.test))
        return depends or has_call or self.is_guarded_in_calls


class Nest:
    """The run's loops, the outermost first."""

    def __init__(self, sites: list[Site], loops: list[Loop], first_depth: int) -> None:
        self.sites = sites
        self.loops = loops
        for loop, inner in zip(loops, [*loops[1:], None], strict=False):
            self._describe(loop, inner)
        self.has_later_stage = bool(loops) and self._has_later_stage(first_depth)

    def is_made_anew(self, path: str, depth: int, within: Loop | None = None) -> bool:
        """Whether the outermost loop assigns to a variable, other than by adding to it or `within` a loop."""
        outermost = self.loops[0]
        if depth < outermost.site.depth or within is outermost:
            return False
        assigned = outermost.assigned if depth == outermost.site.depth else self.sites[depth].assigned
        return any(
            found.path == path
            and not isinstance(found.statement.node, ast.AugAssign)
            and not (within and within.node in found.statement.loops)
            for found in assigned
        )

    def _describe(self, loop: Loop, inner: Loop | None) -> None:
        site = loop.site
        line = inner.node.lineno if inner and inner.site is site else site.line
        loop.guards = site.guards_within(loop.node.body, line, (ast.Continue,))
        for callee in self.sites[site.depth + 1 : inner.site.depth + 1 if inner else None]:
            stop = inner.node.lineno if inner and inner.site is callee else callee.line
            if callee.guards_within(callee.block, stop, () if inner else (ast.Return,)):
                loop.is_guarded_in_calls = True
        trainings = sum(
            called_name(call) == "backward" or syntax.calls_one_of(call, site.file.training_functions)
            for node, _, loops in syntax.statements(loop.node.body)
            if not (inner and inner.node in loops)
            for call in syntax.calls_in(node)
        )
        loop.trains_elsewhere = trainings > (0 if inner and inner.site is site else 1)

    def _has_later_stage(self, first_depth: int) -> bool:
        outermost = self.loops[0]
        callers = self.sites[first_depth : outermost.site.depth]
        functions = {name for site in self.sites for name in site.file.training_functions}
        if outermost.site.trains_later(outermost.node.end_lineno or 0, functions, is_outside_loops=False):
            return True
        return any(
            site.trains_later(site.statement.node.end_lineno or site.line, functions, is_outside_loops=True)
            for site in callers
        )


def nest_of(
    snapshot: LoopSnapshot, source_of: Callable[[str], SourceFile | None], *, whole: bool
) -> Nest | None:
    """None if a function's source cannot be had. Unless `whole`, a sweep's loops are left out."""
    sites = []
    for depth, scope in enumerate(snapshot.scopes):
        file = source_of(scope.file)
        if file is None and (scope.own or scope.values):  # of a library, only a loop's numbers are sent
            return None
        sites.append(Site(depth, scope.line, file or SourceFile(ast.Module([], []))))
    loops = [Loop(node, site) for site in sites for node in site.statement.loops]
    built_lines = {} if whole else dict(_shared_with_origin(snapshot))
    sweeps = [
        place
        for place, loop in enumerate(loops)
        if not whole and _goes_over_trials(loop, sites, snapshot.scopes[loop.site.depth], built_lines)
    ]
    loops = loops[sweeps[-1] + 1 :] if sweeps else loops
    chosen = [loop for loop in loops if not _trains_in_one_round(loop, snapshot.scopes[loop.site.depth])]
    return Nest(sites, chosen, max(built_lines, default=0))


def _changed_by(call: ast.Call) -> Iterator[str]:
    """An object that is called, or whose method is, may change, as an early stopper does."""
    function = call.func
    owner = path_of(function.value if isinstance(function, ast.Attribute) else function)
    if owner and called_name(call) not in ("get", "size", "items", "keys", "values"):
        yield (path_of(function) or owner) if owner == "self" else owner


def _shared_with_origin(snapshot: LoopSnapshot) -> Iterator[tuple[int, int]]:
    """For each function that was already running when the optimizer was built, its line at that time."""
    for depth, (scope, (file, line)) in enumerate(zip(snapshot.scopes, snapshot.origin, strict=False)):
        if file != scope.file:
            return
        yield depth, line
        if line != scope.line:
            return


def _goes_over_trials(loop: Loop, sites: list[Site], scope: Scope, built_lines: dict[int, int]) -> bool:
    """A loop that makes a new optimizer for the same weights goes over epochs."""
    if loop.targets.intersection(scope.models):
        return True
    built_line = built_lines.get(loop.site.depth, 0)
    if not syntax.holds(loop.node, built_line):
        return False
    kept = {path for path in scope.models if path not in loop.overwritten and "." not in path}
    before = list(_calls_before(loop.node.body, built_line))
    if any(path_of(argument) in kept for call in before for argument in call.args):
        return True  # as in `reset(model)`
    before += [call for site in sites[loop.site.depth + 1 :] for call in _calls_before(site.block, site.line)]
    return not kept or any(called_name(call) in _SETTING_WEIGHTS for call in before)


def _calls_before(block: Sequence[ast.stmt], line: int) -> Iterator[ast.Call]:
    for node, _, _ in syntax.statements(block):
        if (node.end_lineno or line) < line:
            yield from syntax.calls_in(node)


def _trains_in_one_round(loop: Loop, scope: Scope) -> bool:
    """As `for phase in ["train", "val"]` does, which therefore repeats no step."""
    match loop.node:
        case ast.For(ast.Name(name), ast.List(items) | ast.Tuple(items)):
            guards = loop.site.statement.guards
            rounds = [
                Values(scope, loop.overwritten, {name: item.value})
                for item in items
                if isinstance(item, ast.Constant)
            ]
            training = [
                values for values in rounds if all(values.truth(test) != (not to) for test, to in guards)
            ]
            return len(rounds) == len(items) and len(training) == 1
    return False
