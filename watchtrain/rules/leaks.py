"""Memory that the script holds by mistake: a variable that grows, and graphs that live too long."""

from collections.abc import Iterator

from watchtrain.model import words
from watchtrain.model.rank import Rank
from watchtrain.model.timing import recent_pace
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Leak, SkippedBackward, ValidationWithGrad
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.sightings import first_sighting, rank_evidence

# What is named first where several variables grow: a chain is often only what a list holds.
_ORDER = ("graphs", "chain", "tensors", "arrays")
_MAX_OTHERS = 3


def memory_leak(context: Context) -> Iterator[Finding]:
    """One finding for the trainer and one for the workers, since the holders often share a cause."""
    for worker in (False, True):
        leaks = [
            (rank, leak)
            for rank in context.ranks
            for leak in rank.facts(Leak)
            if leak.active and leak.worker == worker
        ]
        if not leaks:
            continue
        leaks.sort(key=lambda pair: _weight(pair[1]))
        rank, leak = leaks[0]
        others = {other.subject: other for _, other in leaks if other.subject != leak.subject}
        named = list(others.values())[:_MAX_OTHERS]
        evidence = [f"It holds {words.counted(leak.items, 'item')} so far."] if leak.items else []
        evidence += [f"{other.subject} {_growth(rank, other)}." for other in named]
        advice = _fix(leak)
        if named:
            advice += f" The same goes for {', '.join(other.subject for other in named)}."
        yield Finding(
            "memory-leak",
            "warning",
            f"{_holder(leak)} {_growth(rank, leak)}",
            advice,
            leak.where,
            (*evidence, *rank_evidence(context, {rank.number for rank, _ in leaks})),
            "workers" if worker else "",
            rank.number,
            leak.step,
        )


def skipped_backward(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_sighting(context, SkippedBackward):
        names = ", ".join(seen.holders)
        yield Finding(
            "skipped-backward",
            "warning",
            f"A batch skipped backward(), and {seen.holders[0]} kept its graph through the next forward pass",
            f"Add `del {names}` before skipping a batch, or call backward() for it too.",
            seen.where,
            (
                "backward() is what frees a batch's activations, so the peak then holds two batches' worth.",
                *evidence,
            ),
            rank=seen.rank,
            step=seen.step,
        )


def validation_with_grad(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_sighting(context, ValidationWithGrad):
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


def _weight(leak: Leak) -> tuple[bool, int, float]:
    return leak.where is None, _ORDER.index(leak.holds), -leak.bytes_per_step


def _holder(leak: Leak) -> str:
    differs = leak.written and leak.written != leak.subject
    return f"{leak.subject} ({leak.written})" if differs else leak.subject


def _growth(rank: Rank, leak: Leak) -> str:
    nodes = words.counted(leak.nodes_per_step, "graph node")
    if leak.holds == "chain":
        return f"carries the autograd graph of every step before, and grows by about {nodes} a step"
    if leak.holds == "graphs":
        own = words.size(leak.bytes_per_step)
        return f"keeps tensors with their autograd graphs, and grows by {own} and {nodes} a step"
    memory = "memory" if leak.device == "cpu" else f"{leak.device.upper()} memory"
    if not leak.worker:
        return f"grows by {words.size(leak.bytes_per_step)} of {memory} a step"
    pace = recent_pace(rank)
    size, unit = (
        (leak.bytes_per_step * pace.step_seconds, "step") if pace else (leak.bytes_per_step, "second")
    )
    return f"grows by {words.size(size)} a {unit} in each loader worker"


def _fix(leak: Leak) -> str:
    name = leak.written or leak.subject
    if leak.holds == "chain":
        return (
            f"For a running sum, add `.item()` or `.detach()` to what goes into {name}; "
            "for a state that is carried over, detach it after each step."
        )
    if leak.holds == "graphs":
        return f"Store `.item()` or `.detach()` in {name}, not the tensor itself."
    if leak.worker:
        return f"Do not keep samples in {name}, or bound it: every worker has its own copy."
    move = ", move them to the CPU" if leak.device != "cpu" else ""
    return f"Keep only numbers in {name}{move}, or empty it, or bound it as deque(maxlen=...) does."


RULES = (
    Rule("memory-leak", memory_leak, every_seconds=1.0, clear_after_seconds=0.0),
    Rule("skipped-backward", skipped_backward, every_seconds=1.0),
    Rule("validation-with-grad", validation_with_grad, every_seconds=1.0, clear_after_seconds=0.0),
)
