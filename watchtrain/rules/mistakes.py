"""Mistakes in the training loop that only the hooks can see."""

from collections.abc import Iterator

from watchtrain.common import formatting
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import Objectives, OptimizerUse, ShapeCosts, ValidationInTrainMode
from watchtrain.records.stacks import Frame
from watchtrain.rules.rule import Context, Rule, first_observation, rank_evidence

# An optimizer may rest for a few steps, as while another network warms up.
_MIN_IDLE_STEPS = 20
# Scoring weights for pruning takes backward passes without updates too, but not so many.
_MIN_STEPS_WITHOUT_UPDATE = 300
_MIN_UNCHANGED_BACKWARDS = 10
# A few batches are also thrown away on purpose, as when their loss is not finite.
_MIN_DISCARDED_BATCHES = 8
_MIN_WASTEFUL_UPDATES = 3

# A short last batch, a batch of one and a size that turns dynamic are compiled again in any run.
_MIN_RECOMPILES = 4
# So many steps of each kind give a mean that can be compared.
_MIN_TUNED_STEPS = 20
_MIN_KNOWN_STEPS = 5
# With nearly all shapes new there is nothing to compare with, and cuDNN tunes at nearly every step.
_MIN_UNMEASURED_STEPS = 50
_MOSTLY_NEW_SHARE = 0.8
# Of the latest steps' time.
_FIRING_SHARE = 0.2
_CLEARING_SHARE = 0.1

_IDLE = {
    "never steps": (
        "The {} optimizer never steps: backward() runs, and the weights stay as they are",
        "Call optimizer.step(), with its parentheses, after backward().",
    ),
    "rarely steps": (
        "The {} optimizer steps only after each epoch, and most batches' gradients are cleared unused",
        "Move optimizer.step() into the loop over batches.",
    ),
    "other parameters": (
        "The {} optimizer holds other parameters than the model's, so the weights stay as they are",
        "Build the optimizer from model.parameters() after the model is created, copied or changed.",
    ),
    "some other parameters": (
        "The {} optimizer holds other parameters than some that get gradients, which are never updated",
        "Build each optimizer from its own model's parameters, after the last layer has been replaced.",
    ),
    "cleared": (
        "The gradients are cleared before the {} optimizer steps, so the weights stay as they are",
        "Call zero_grad() before backward(), not between backward() and optimizer.step().",
    ),
    "detached": (
        "No gradient reaches the {} optimizer's parameters: the loss is cut off from the model",
        "Look between the model and the loss for detach(), .data, numpy(), argmax() or a new torch.tensor().",
    ),
}


def idle_optimizer(context: Context) -> Iterator[Finding]:
    uses = [(rank, use) for rank in context.ranks if (use := rank.fact(OptimizerUse))]
    idle = [(rank, use, why) for rank, use in uses if (why := _why_idle(rank, use, final=context.final))]
    if not idle:
        return
    rank, use, (cause, where) = idle[0]
    # A long pass that only scores the weights is over before it can turn critical and stop the job.
    may_be_scoring = cause == "never steps" and not _has_had_its_chance(rank, final=context.final)
    is_partial = cause in ("rarely steps", "some other parameters")
    message, advice = _IDLE[cause]
    names = ", ".join(filter(None, use.left_out)) if cause == "some other parameters" else ""
    firing = context.firing.get(("not-learning", "optimizer"))
    onset = max(use.step - use.starved_updates, 1) if use.has_updated else 1
    yield Finding(
        "not-learning",
        "warning" if may_be_scoring or is_partial else "critical",
        message.format(use.optimizer),
        advice,
        where,
        (
            *([f"Never updated: {names}."] if names else []),
            *rank_evidence(context, [one.number for one, _, _ in idle]),
        ),
        "optimizer",
        use.rank,
        firing.step if firing else onset,
    )


def _why_idle(rank: Rank, use: OptimizerUse, *, final: bool) -> tuple[str, Frame | None] | None:
    """The cause and its line. A script may update weights by hand, so their checksums must agree."""
    is_unchanged = use.unchanged_backwards >= _MIN_UNCHANGED_BACKWARDS
    if not use.has_updated:
        has_had_its_chance = _has_had_its_chance(rank, final=final)
        has_waited = rank.step >= (_MIN_IDLE_STEPS if has_had_its_chance else _MIN_STEPS_WITHOUT_UPDATE)
        return ("never steps", use.backward_at) if is_unchanged and has_waited else None
    if use.starved_updates >= _MIN_IDLE_STEPS and is_unchanged:
        if use.gets_gradients:
            return "cleared", use.update_at
        if use.reaches_weights:
            return "other parameters", use.built_at or use.update_at
        return "detached", use.backward_at
    latest = use.discarded_batches[-_MIN_WASTEFUL_UPDATES:]
    if len(latest) == _MIN_WASTEFUL_UPDATES and min(latest) >= _MIN_DISCARDED_BATCHES:
        return "rarely steps", use.update_at
    # Weights that are in no optimizer may be meant to stay as they are, but not in these two cases.
    has_objectives = rank.fact(Objectives) is not None
    if use.left_out and (use.holds_replaced_layer or (use.has_twin and has_objectives)):
        return "some other parameters", use.built_at
    return None


def _has_had_its_chance(rank: Rank, *, final: bool) -> bool:
    return final or bool((rank.table(tables.EPOCHS)["batches"] > 1).sum() >= 2)


def validation_in_train_mode(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_observation(context, ValidationInTrainMode):
        if context.run.ranks[seen.rank].fact(Objectives):
            continue  # GANs are often sampled in train mode
        effects = []
        if seen.normalizing_layers:
            layers = formatting.counted(seen.normalizing_layers, "batch-norm layer")
            effects.append(f"it rewrites the statistics of {layers}")
        if seen.dropout_layers:
            effects.append(f"dropout is on in {formatting.counted(seen.dropout_layers, 'layer')}")
        yield Finding(
            "validation-in-train-mode",
            "warning",
            f"Validation runs {seen.model} in train mode: {', and '.join(effects)}",
            "Call model.eval() before validation and model.train() after it.",
            seen.where,
            evidence,
            rank=seen.rank,
            step=seen.step,
        )


def changing_shapes(context: Context) -> Iterator[Finding]:
    firing = context.firing.get(("changing-shapes", ""))
    measured = [costs for rank in context.ranks if (costs := rank.fact(ShapeCosts))]
    costly = [costs for costs in measured if _is_costly(costs, _CLEARING_SHARE if firing else _FIRING_SHARE)]
    if not costly:
        # Past its limit the compiler gives up, and runs new shapes uncompiled. That is no cure.
        if firing and any(costs.new_steps and not costs.cudnn_tunes for costs in measured):
            yield firing
        return
    costs = costly[0]
    if costs.compiled_steps >= _MIN_RECOMPILES:
        effect = "make torch.compile recompile"
        remedy = "compile with dynamic=True"
    else:
        effect = "make cudnn.benchmark try its algorithms again"
        remedy = "set cudnn.benchmark = False"
    lost = _lost_seconds(costs)
    cost = (
        "at nearly every step"
        if lost is None
        else f"for {formatting.percent(lost / costs.seconds)} of the time"
    )
    yield Finding(
        "changing-shapes",
        "warning",
        f"New input shapes {effect}, {cost}",
        f"Pad or crop the batches to a few fixed sizes, or {remedy}.",
        costs.where,
        (
            f"{formatting.counted(costs.shapes, 'shape')} so far, such as {'; '.join(costs.examples)}.",
            *([] if lost is None else [f"That has lately taken {formatting.duration(lost)}."]),
            *rank_evidence(context, [one.rank for one in costly]),
        ),
        rank=costs.rank,
        step=firing.step if firing else costs.step,
    )


def _is_costly(costs: ShapeCosts, share: float) -> bool:
    lost = _lost_seconds(costs)
    if lost is not None:
        return lost >= share * costs.seconds > 0
    is_mostly_new = costs.new_steps >= _MOSTLY_NEW_SHARE * costs.steps
    return costs.cudnn_tunes and costs.steps >= _MIN_UNMEASURED_STEPS and is_mostly_new


def _lost_seconds(costs: ShapeCosts) -> float | None:
    """The compiler's time, or how much longer the steps with a new shape took. None if it cannot be told."""
    if costs.compiled_steps >= _MIN_RECOMPILES:
        return costs.compile_seconds
    known_steps = costs.steps - costs.new_steps
    if not costs.cudnn_tunes or costs.new_steps < _MIN_TUNED_STEPS or known_steps < _MIN_KNOWN_STEPS:
        return None
    usual = (costs.seconds - costs.new_seconds) / known_steps
    return max(costs.new_seconds - costs.new_steps * usual, 0.0)


RULES = (
    Rule("not-learning", idle_optimizer, every_seconds=1.0, clear_after_seconds=0.0),
    Rule("validation-in-train-mode", validation_in_train_mode, every_seconds=1.0, clear_after_seconds=0.0),
    Rule("changing-shapes", changing_shapes, every_seconds=1.0, clear_after_seconds=30.0),
)
