"""Reads a DataLoader's settings."""

import contextlib
import sys
from collections.abc import Sized
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.lifecycle import PassLength
from watchtrain.records.observations import Loader
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.recorder import Recorder


def describe_loader(recorder: Recorder, source: Any, phase: str) -> None:
    """Record the settings of a DataLoader, also inside a progress bar, or another iterable's length."""
    if not recorder.active:
        return
    try:
        loader_type = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
        inner = source if isinstance(source, loader_type) else getattr(source, "iterable", source)
        if isinstance(inner, loader_type):
            recorder.outbox.post(loader_settings(recorder, inner, phase))
        elif isinstance(inner, Sized) and type(inner).__module__ != "builtins":  # a range caches nothing
            with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
                recorder.outbox.post(PassLength(recorder.outbox.rank, phase, len(inner)))
    except Exception as error:
        warn_of_fault(error)


def loader_settings(recorder: Recorder, loader: Any, phase: str) -> Loader:
    batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    return Loader(
        recorder.outbox.rank,
        phase,
        phase,
        _length(loader),
        batch_size if type(batch_size) is int else None,
        loader.num_workers,
        loader.pin_memory,
        loader.persistent_workers,
        loader.prefetch_factor,
        type(loader.dataset).__name__,
        users_line(),
    )


def _length(loader: Any) -> int | None:
    """Only where torch's own samplers give it: the script's may shuffle, or take long, to tell."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    samplers = sampler, getattr(sampler, "sampler", sampler), getattr(sampler, "batch_sampler", sampler)
    if not all(type(each).__module__.startswith(("torch.", "accelerate.", "builtins")) for each in samplers):
        return None
    try:
        return len(sampler)
    except (TypeError, NotImplementedError):  # a stream
        return None
