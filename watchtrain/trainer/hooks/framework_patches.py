"""Gives Lightning's and Hugging Face's trainers our callback when they begin to train."""

import functools
import importlib
from typing import Any

from watchtrain.trainer.hooks.patching import Patches

# The framework's module, its Trainer's method, and our module with the callback.
_FRAMEWORKS = (
    ("lightning.pytorch.trainer.trainer", "fit", "watchtrain.lightning"),
    ("pytorch_lightning.trainer.trainer", "fit", "watchtrain.lightning"),
    ("transformers.trainer", "train", "watchtrain.transformers"),
)


def add_framework_callbacks(patches: Patches) -> None:
    for module, method, ours in _FRAMEWORKS:
        patches.on_import(module, "the Trainer's steps", functools.partial(_patch, patches, method, ours))


def _patch(patches: Patches, method: str, ours: str, module: Any) -> None:
    def add_callback(trainer: Any, /, *_: Any, **__: Any) -> None:
        importlib.import_module(ours).add_to(trainer)

    patches.around(module.Trainer, method, add_callback)
