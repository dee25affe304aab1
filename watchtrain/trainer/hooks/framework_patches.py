"""Lets our callbacks hear Lightning and Hugging Face's Trainer, without joining their lists of callbacks.

Scripts index those lists. So the patch is on the function through which each framework calls all of them.
"""

import functools
import importlib
from typing import Any

from watchtrain.trainer.hooks.patching import Patches

# The framework's module, the class in it if there is one, that function, and our module with the callback.
_DISPATCHERS = (
    ("lightning.pytorch.trainer.call", None, "_call_callback_hooks", "watchtrain.lightning"),
    ("pytorch_lightning.trainer.call", None, "_call_callback_hooks", "watchtrain.lightning"),
    ("transformers.trainer_callback", "CallbackHandler", "call_event", "watchtrain.transformers"),
)


def add_framework_callbacks(patches: Patches) -> None:
    for module, owner, function, ours in _DISPATCHERS:
        patches.on_import(
            module, "the Trainer's steps", functools.partial(_patch, patches, owner, function, ours)
        )


def _patch(patches: Patches, owner: str | None, function: str, ours: str, module: Any) -> None:
    def dispatch(*args: Any, **kwargs: Any) -> None:
        importlib.import_module(ours).dispatch(*args, **kwargs)

    patches.around(getattr(module, owner) if owner else module, function, dispatch)
