"""Picks up the scalars that the script sends to TensorBoard or to Weights & Biases."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from watchtrain.trainer.hooks.patching import Patches
from watchtrain.trainer.hooks.steps import Steps

# The hooks' own curves keep their names: what a script logs as `loss` may be a sum over an epoch.
_TAKEN_NAMES = frozenset(("loss", "lr", "time", "step", "step_seconds", "wait_seconds"))
_MAX_DEPTH = 4


def hook_loggers(patches: Patches, steps: Steps) -> None:
    def scalar(_: Any, tag: Any, scalar_value: Any, *__: Any, **___: Any) -> None:
        log_scalars(steps, {tag: scalar_value})

    def scalars(_: Any, main_tag: Any, tag_scalar_dict: Any, *__: Any, **___: Any) -> None:
        log_scalars(steps, {main_tag: tag_scalar_dict})

    def wandb_log(_: Any, data: Any = None, *__: Any, **___: Any) -> None:
        log_scalars(steps, data)

    def hook_writer(module: Any) -> None:
        patches.around(module.SummaryWriter, "add_scalar", scalar)
        patches.around(module.SummaryWriter, "add_scalars", scalars)

    patches.on_import("torch.utils.tensorboard.writer", "the scalars for TensorBoard", hook_writer)
    patches.on_import("tensorboardX.writer", "the scalars for TensorBoard", hook_writer)
    # Below `log`, which `wandb.init` may have bound to `wandb.log` already.
    patches.on_import(
        "wandb.sdk.wandb_run",
        "the scalars for wandb",
        lambda found: patches.around(found.Run, "_log", wandb_log),
    )


def log_scalars(steps: Steps, values: Any) -> None:
    """Leaves out what is no scalar, such as an image, without a warning: it was not meant for us."""
    if isinstance(values, Mapping):
        steps.log({f"logged/{name}" if name in _TAKEN_NAMES else name: v for name, v in _scalars(values)})


def _scalars(values: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            if depth < _MAX_DEPTH:
                yield from _scalars(value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, numbers.Real) or _is_one_number(value):
            yield f"{prefix}{key}", value


def _is_one_number(value: Any) -> bool:
    if not hasattr(value, "item") or getattr(getattr(value, "dtype", None), "kind", "f") not in "biuf":
        return False
    return all(size == 1 for size in getattr(value, "shape", (0,)))
