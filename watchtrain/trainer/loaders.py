"""Reads a DataLoader's settings."""

import sys
from typing import Any

from watchtrain.records.observations import Loader
from watchtrain.trainer.frames import users_line
from watchtrain.trainer.recorder import Recorder
from watchtrain.trainer.warn import warn_of_fault


def describe_loader(recorder: Recorder, source: Any, phase: str) -> None:
    """Record the settings of `source`, if it is a DataLoader or a progress bar around one."""
    data = sys.modules.get("torch.utils.data")
    if data is None or not recorder.active:
        return
    try:
        loader = source if isinstance(source, data.DataLoader) else getattr(source, "iterable", None)
        if isinstance(loader, data.DataLoader):
            recorder.outbox.post(loader_settings(recorder, loader, phase))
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
