"""Mistakes in the training loop that only the hooks can see."""

from collections.abc import Iterator

from watchtrain.model import words
from watchtrain.records.findings import Finding
from watchtrain.records.observations import IdleCause, IdleOptimizer, NewShapes, ValidationInTrainMode
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.sightings import first_sighting

_IDLE: dict[IdleCause, tuple[str, str]] = {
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
    "zero rate": (
        "The {} optimizer's learning rate is zero and stays there",
        "Check lr, and that the scheduler's length and its step() calls both count steps, or both epochs.",
    ),
}


def idle_optimizer(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_sighting(context, IdleOptimizer):
        message, advice = _IDLE[seen.cause]
        left_out = (f"Never updated: {', '.join(seen.parameters)}.",) if seen.parameters else ()
        yield Finding(
            "not-learning",
            "warning" if seen.cause in ("rarely steps", "some other parameters") else "critical",
            message.format(seen.optimizer),
            advice,
            seen.where,
            (*left_out, *evidence),
            "optimizer",
            seen.rank,
            seen.step,
        )


def validation_in_train_mode(context: Context) -> Iterator[Finding]:
    for seen, evidence in first_sighting(context, ValidationInTrainMode):
        effects = []
        if seen.normalizing_layers:
            layers = words.counted(seen.normalizing_layers, "batch-norm layer")
            effects.append(f"it rewrites the statistics of {layers}")
        if seen.dropout_layers:
            effects.append(f"dropout is on in {words.counted(seen.dropout_layers, 'layer')}")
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
    for seen, evidence in first_sighting(context, NewShapes):
        if seen.cause == "torch.compile":
            effect, remedy = "make torch.compile recompile", "compile with dynamic=True"
        else:
            effect, remedy = "make cudnn.benchmark try its algorithms again", "set cudnn.benchmark = False"
        cost = (
            "at nearly every step"
            if seen.lost_share is None
            else f"for {words.percent(seen.lost_share)} of the time"
        )
        lost = (
            ()
            if seen.lost_seconds is None
            else (f"That has lately taken {words.duration(seen.lost_seconds)}.",)
        )
        yield Finding(
            "changing-shapes",
            "warning",
            f"New input shapes {effect}, {cost}",
            f"Pad or crop the batches to a few fixed sizes, or {remedy}.",
            seen.where,
            (
                f"{words.counted(seen.shapes, 'shape')} so far, such as {'; '.join(seen.examples)}.",
                *lost,
                *evidence,
            ),
            rank=seen.rank,
            step=seen.step,
        )


RULES = (
    Rule("not-learning", idle_optimizer, every_seconds=1.0, clear_after_seconds=0.0),
    Rule("validation-in-train-mode", validation_in_train_mode, every_seconds=1.0, clear_after_seconds=0.0),
    Rule("changing-shapes", changing_shapes, every_seconds=1.0),
)
