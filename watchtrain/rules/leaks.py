"""Memory that the script holds by mistake: a variable that grows, and graphs that live too long."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from watchtrain.common import formatting
from watchtrain.model.rank import Rank
from watchtrain.model.timing import recent_pace
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import (
    SkipLine,
    SkippedBackward,
    ValidationWithGrad,
    VariableGrowth,
    VariableUse,
)
from watchtrain.rules.rule import Context, Rule, first_observation, rank_evidence

# A graph that outlives this many updates is in no later backward pass.
_MIN_STEPS_KEPT = 5
# A shorter list is more likely a window, or one item for each layer.
_MIN_ITEMS = 12
# Enough to tell a steady rate from a burst.
_MIN_GROWING_LOOKS = 4
_MIN_GROWING_SECONDS = 2.0
# At this rate a million steps take 4 GiB. The worker's is the same at 64 steps a second.
_MIN_BYTES_PER_STEP = 4 * 2**10
_MIN_WORKER_BYTES_PER_SECOND = 256 * 2**10
# What is added less often is a sample or a snapshot that the script means to keep, unless it is large.
_MIN_ITEMS_PER_STEP = 0.2
_LARGE_BYTES_PER_STEP = 2**20
_LARGE_BYTES = 2**30
# A cache under random access slows down as it fills.
_STEADY_SHARE = 0.7
# A variable has stopped growing after both of these. Looks come at least every ten seconds.
_REST_STEPS = 200
_REST_SECONDS = 30.0

# What is named first where several variables grow: a chain is often only what a list holds.
_ORDER = ("graphs", "chain", "tensors", "arrays")
_MAX_OTHERS = 3


class _Leak(NamedTuple):
    rank: Rank
    growth: VariableGrowth
    use: VariableUse

    @property
    def in_worker(self) -> bool:
        return self.growth.step is None

    @property
    def cause(self) -> Hashable:
        """A meter's sum and its average grow through the same call."""
        use = self.use
        return (use.where, use.passed, use.passed_key) if use.passed else self.growth.subject

    @property
    def bytes_per_step(self) -> float:
        return self.growth.items_per_step * self.growth.item_bytes


def memory_leak(context: Context) -> Iterator[Finding]:
    """One finding for the trainer and one for the workers, since the variables often share a cause."""
    found = [leak for rank in context.ranks for leak in _leaks(rank)]
    for in_worker in (False, True):
        leaks = sorted((leak for leak in found if leak.in_worker == in_worker), key=_weight)
        if not leaks:
            continue
        leak = leaks[0]
        others = {other.cause: other for other in leaks if other.cause != leak.cause}
        named = list(others.values())[:_MAX_OTHERS]
        evidence = [f"{other.growth.subject} {_growth(other)}." for other in named]
        if leak.growth.kind not in ("tensor", "array"):
            evidence.insert(0, f"It holds {formatting.counted(leak.growth.size, 'item')} so far.")
        advice = _fix(leak)
        if named:
            advice += f" The same goes for {', '.join(other.growth.subject for other in named)}."
        subject = "workers" if in_worker else ""
        firing = context.firing.get(("memory-leak", subject))
        yield Finding(
            "memory-leak",
            "warning",
            f"{_holder(leak)} {_growth(leak)}",
            advice,
            leak.use.where,
            (*evidence, *rank_evidence(context, {other.rank.number for other in leaks})),
            subject,
            leak.rank.number,
            firing.step if firing else leak.growth.step,
        )


def _leaks(rank: Rank) -> list[_Leak]:
    measured = [(growth, rank.fact(VariableUse, growth.subject)) for growth in rank.facts(VariableGrowth)]
    leaks = [leak for growth, use in measured if use and _is_leak(leak := _Leak(rank, growth, use))]
    # An average that is worked out from a growing sum carries the same graph.
    derived = [
        one for one in leaks if one.growth.holds == "chain" and not (one.use.written or one.use.passed)
    ]
    if any(leak.growth.holds == "chain" and leak not in derived for leak in leaks):
        return [leak for leak in leaks if leak not in derived]
    return leaks


def _is_leak(leak: _Leak) -> bool:
    rank, growth, use = leak
    if rank.now - growth.time > _REST_SECONDS and (
        growth.step is None or rank.step - growth.step >= _REST_STEPS
    ):
        return False
    if growth.holds == "chain":
        return growth.steps_reached >= _MIN_STEPS_KEPT
    if use.is_trimmed or growth.size < _MIN_ITEMS:
        return False
    if growth.holds == "graphs":
        return growth.steps_reached >= _MIN_STEPS_KEPT
    if not _grows_steadily(leak) or use.is_capped or (growth.kind in ("tensor", "array") and not use.where):
        return False
    if not growth.has_shrunk and _epochs_outlived(leak) >= 2:
        return True
    if use.is_conditional or (growth.kind == "dict" and use.is_looked_up):
        return False  # it may be a cache, which comes to rest when each sample has been seen
    never_empties = use.where is not None and not use.is_emptied and not growth.has_shrunk
    return never_empties or growth.size * growth.item_bytes >= _LARGE_BYTES


def _grows_steadily(leak: _Leak) -> bool:
    growth = leak.growth
    if growth.looks < _MIN_GROWING_LOOKS or growth.seconds < _MIN_GROWING_SECONDS:
        return False
    if leak.in_worker:
        least = _MIN_WORKER_BYTES_PER_SECOND
    else:
        least = _MIN_BYTES_PER_STEP if growth.items_per_step >= _MIN_ITEMS_PER_STEP else _LARGE_BYTES_PER_STEP
    return (
        leak.bytes_per_step >= least and growth.items_per_step >= _STEADY_SHARE * growth.mean_items_per_step
    )


def _epochs_outlived(leak: _Leak) -> int:
    """The ends of an epoch through which it has grown on."""
    if leak.in_worker:
        return 0
    epochs = leak.rank.table(tables.EPOCHS).between(leak.rank.started)
    within = (epochs["step"] > leak.growth.first_step) & (epochs["step"] <= leak.growth.previous_step)
    return int((within & (epochs["batches"] > 1)).sum())


def skipped_backward(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_observation(context, SkippedBackward):
        line = context.run.ranks[seen.rank].fact(SkipLine)
        if line is None and not context.final:
            continue  # the collector is still reading the source
        names = ", ".join(seen.holders)
        yield Finding(
            "skipped-backward",
            "warning",
            f"A batch skipped backward(), and {seen.holders[0]} kept its graph through the next forward pass",
            f"Add `del {names}` before skipping a batch, or call backward() for it too.",
            line.where if line else seen.where,
            (
                "backward() is what frees a batch's activations, so the peak then holds two batches' worth.",
                *evidence,
            ),
            rank=seen.rank,
            step=seen.step,
        )


def validation_with_grad(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_observation(context, ValidationWithGrad):
        yield Finding(
            "validation-with-grad",
            "warning",
            "Validation builds autograd graphs that no backward pass uses",
            "Put the validation loop under `with torch.no_grad():`; model.eval() does not turn autograd off.",
            seen.where,
            (
                "Each batch's activations are kept for as long as a variable holds its output or loss.",
                *evidence,
            ),
            rank=seen.rank,
            step=seen.step,
        )


def _weight(leak: _Leak) -> tuple[bool, int, float]:
    return leak.use.where is None, _ORDER.index(leak.growth.holds), -leak.bytes_per_step


def _holder(leak: _Leak) -> str:
    name = leak.growth.subject
    return f"{name} ({leak.use.written})" if leak.use.written not in ("", name) else name


def _growth(leak: _Leak) -> str:
    growth = leak.growth
    nodes = formatting.counted(growth.nodes_per_step, "graph node")
    size = formatting.size(leak.bytes_per_step)
    if growth.holds == "chain":
        return f"carries the autograd graph of every step before, and grows by about {nodes} a step"
    if growth.holds == "graphs":
        return f"keeps tensors with their autograd graphs, and grows by {size} and {nodes} a step"
    if not leak.in_worker:
        memory = "memory" if growth.device == "cpu" else f"{growth.device.upper()} memory"
        return f"grows by {size} of {memory} a step"
    if pace := recent_pace(leak.rank):
        size = formatting.size(leak.bytes_per_step * pace.step_seconds)
        return f"grows by {size} a step in each loader worker"
    return f"grows by {size} a second in each loader worker"


def _fix(leak: _Leak) -> str:
    name = leak.use.written or leak.growth.subject
    if leak.use.passed:
        return _fix_at_caller(leak.use)
    if leak.growth.holds == "chain":
        return (
            f"For a running sum, add `.item()` or `.detach()` to what goes into {name}; "
            "for a state that is carried over, detach it after each step."
        )
    if leak.growth.holds == "graphs":
        return f"Store `.item()` or `.detach()` in {name}, not the tensor itself."
    if leak.in_worker:
        return f"Do not keep samples in {name}, or bound it: every worker has its own copy."
    move = ", move them to the CPU" if leak.growth.device != "cpu" else ""
    return f"Keep only numbers in {name}{move}, or empty it, or bound it as deque(maxlen=...) does."


def _fix_at_caller(use: VariableUse) -> str:
    """Inside the meter, `.item()` would fail on the plain numbers that other callers give it."""
    if use.passed_key:
        return (
            f"The value for {use.passed_key} in `{use.passed}` is a tensor with its graph: "
            "call `.item()` or `.detach()` on it before this line."
        )
    return (
        f"Pass `{use.passed}.item()` or `{use.passed}.detach()` at this line, not the tensor with its graph."
    )


RULES = (
    # A list that each epoch starts afresh is short for a while, and the finding should outlast that.
    Rule("memory-leak", memory_leak, every_seconds=1.0, clear_after_seconds=60.0),
    Rule("skipped-backward", skipped_backward, every_seconds=1.0),
    Rule("validation-with-grad", validation_with_grad, every_seconds=1.0, clear_after_seconds=0.0),
)
