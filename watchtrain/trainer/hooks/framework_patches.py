"""Lets us hear the frameworks, without joining their lists of callbacks.

Scripts index those lists. So the patch is on the functions through which each framework calls all of them.
"""

import functools
import importlib
import sys
from typing import Any

from watchtrain.trainer.hooks.patching import Patches

_KERAS_EVENTS = (
    *("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end", "on_epoch_end", "on_train_end"),
    *("on_test_begin", "on_test_batch_end", "on_test_end"),
)
# Our module, whose `dispatch` gets a function's name and then its arguments. After it come the framework's
# module, the class in that if there is one, and the functions.
_DISPATCHERS = (
    ("lightning", "lightning.pytorch.trainer.call", None, ("_call_callback_hooks",)),
    ("lightning", "pytorch_lightning.trainer.call", None, ("_call_callback_hooks",)),
    ("transformers", "transformers.trainer_callback", "CallbackHandler", ("call_event",)),
    ("keras", "keras.src.callbacks.callback_list", "CallbackList", _KERAS_EVENTS),
    ("keras", "keras.src.models.model", "Model", ("fit",)),
    ("ultralytics", "ultralytics.engine.trainer", "BaseTrainer", ("run_callbacks",)),
    ("fastai", "fastai.learner", "Learner", ("_call_one",)),
    ("fastai", "fastai.callback.schedule", "Learner", ("fine_tune",)),
    ("trainer.deepspeed", "deepspeed.runtime.engine", "DeepSpeedEngine", ("backward", "scale", "step")),
)
# These tell no callback of an exception.
_FITS = (
    ("transformers.trainer", "Trainer", "train"),
    ("keras.src.models.model", "Model", "fit"),
    ("ultralytics.engine.trainer", "BaseTrainer", "train"),
    ("fastai.learner", "Learner", "fit"),
)
_SUBJECT = "the framework's steps"


def add_framework_callbacks(patches: Patches) -> None:
    for ours, module, owner, functions in _DISPATCHERS:
        patch = functools.partial(_patch_dispatchers, patches, f"watchtrain.{ours}", owner, functions)
        patches.on_import(module, _SUBJECT, patch)
    for module, owner, function in _FITS:
        patches.on_import(module, _SUBJECT, functools.partial(_patch_fit, patches, owner, function))


def _patch_dispatchers(
    patches: Patches, ours: str, owner: str | None, functions: tuple[str, ...], module: Any
) -> None:
    def dispatch(*args: Any, **kwargs: Any) -> None:
        (sys.modules.get(ours) or importlib.import_module(ours)).dispatch(*args, **kwargs)

    patched = getattr(module, owner) if owner else module
    for function in functions:
        if function != "scale" or hasattr(patched, function):  # only newer releases of DeepSpeed have it
            patches.around(patched, function, functools.partial(dispatch, function))


def _patch_fit(patches: Patches, owner: str, function: str, module: Any) -> None:
    def after(_: bool, __: Any, error: type | None) -> None:
        if error and (frameworks := sys.modules.get("watchtrain.trainer.frameworks")):
            frameworks.abandon_fit()

    patches.around(getattr(module, owner), function, lambda *_, **__: True, after)
