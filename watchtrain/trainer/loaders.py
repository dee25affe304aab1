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
            sized = not isinstance(loader.dataset, data.IterableDataset) and hasattr(
                loader.sampler, "__len__"
            )
            recorder.outbox.post(
                Loader(
                    recorder.outbox.rank,
                    phase,
                    phase,
                    len(loader) if sized else None,
                    loader.batch_size,
                    loader.num_workers,
                    loader.pin_memory,
                    loader.persistent_workers,
                    loader.prefetch_factor,
                    type(loader.dataset).__name__,
                    users_line(),
                )
            )
    except Exception as error:
        warn_of_fault(error)
