"""Reads how far a learning-rate scheduler is, and where it ends."""

import functools
import types
from typing import Any

from watchtrain.trainer.inspection import objects

# Of schedulers inside one another, as Accelerate's wrapper around a SequentialLR of two.
_MAX_DEPTH = 3


def counter_of(scheduler: Any, updates: int, depth: int = _MAX_DEPTH) -> tuple[str, int, int] | None:
    """Its kind, its count so far and its total. A "cycle" is a schedule that a run may well outlast.

    `updates` is how many the optimizer has made, for a scheduler that does not count them itself.
    """
    own = objects.instance_dict(scheduler)
    done = own.get("last_epoch")
    if depth and "scheduler" in own:
        return counter_of(own["scheduler"], updates, depth - 1)
    if own.get("t_in_epochs") is False:
        return _timm_counter(own, updates)
    if type(done) is not int:
        return None
    parts = own.get("_schedulers")
    milestones = own.get("_milestones")
    if depth and type(parts) is list and type(milestones) is list and parts and milestones:
        last = counter_of(parts[-1], updates, depth - 1)
        return (last[0], done, milestones[-1] + last[2]) if last and type(milestones[-1]) is int else None
    for kind, total in (
        ("schedule", own.get("total_steps")),
        ("schedule", _total_of_function(own.get("lr_lambdas"))),
        # LinearLR and ConstantLR have `total_iters` too, but no power: theirs is a warm-up's length.
        ("schedule", own.get("total_iters") if "power" in own else None),
        ("cycle", own.get("T_max")),
    ):
        if (type(total) is int or type(total) is float) and 0 < total < 2**53:
            return kind, done, int(total)
    return None


def _timm_counter(own: dict[str, Any], updates: int) -> tuple[str, int, int] | None:
    total = own.get("t_initial")
    warm_up = own.get("warmup_t") if own.get("warmup_prefix") is True else 0
    if type(total) is not int or type(warm_up) is not int:
        return None
    return "cycle", updates, total + warm_up


def _total_of_function(functions: Any) -> Any:
    """Hugging Face gives LambdaLR a partial, and diffusers a closure, that holds the number of steps."""
    function = functions[0] if type(functions) is list and functions else None
    if type(function) is functools.partial:
        return function.keywords.get("num_training_steps")
    if type(function) is types.FunctionType and function.__closure__:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        if "num_training_steps" in cells:
            return cells["num_training_steps"].cell_contents
    return None
