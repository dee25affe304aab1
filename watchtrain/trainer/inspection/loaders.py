"""Reads a DataLoader's settings and length.

`len(loader)` ends in the dataset's `__len__`, which is the script's code and may draw random numbers or
take minutes. So the length is read off the indices that torch's sampler has already made.
"""

import gc
import math
import sys
import types
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import Loader
from watchtrain.trainer.inspection import objects

_RANGE_ITERATOR = type(iter(range(0)))
_LIST_ITERATOR: type = type(iter([]))
# From a progress bar's generator down to the sampler's, with frames and cells between them.
_MAX_DEPTH = 8


def loader_in(source: Any) -> Any:
    """The DataLoader that this is, or that a progress bar goes over; or None."""
    kind = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    candidates = source, objects.instance_dict(source).get("iterable")
    return next((candidate for candidate in candidates if objects.is_a(candidate, kind)), None)


def settings_of(loader: Any, rank: int, phase: str) -> Loader:
    """Without the number of batches, which `LoaderLength` tells."""
    own = objects.instance_dict(loader)
    batch_size = own.get("batch_size") or objects.instance_dict(own.get("batch_sampler")).get("batch_size")
    prefetch_factor = own.get("prefetch_factor")
    return Loader(
        rank,
        phase,
        phase,
        None,
        batch_size if type(batch_size) is int else None,
        int(own.get("num_workers", 0)),
        bool(own.get("pin_memory")),
        bool(own.get("persistent_workers")),
        None if prefetch_factor is None else int(prefetch_factor),
        objects.class_name(type(own.get("dataset"))),
        users_line(),
    )


class LoaderLength:
    """It keeps numbers only, and nothing of the loader's."""

    def __init__(self, loader: Any) -> None:
        data = sys.modules["torch.utils.data"]
        own = objects.instance_dict(loader)
        sampler: Any = own.get("sampler")
        batching = {"batch_size": 1, "drop_last": False}
        if type(own.get("batch_sampler")) is data.BatchSampler:
            batching = vars(own["batch_sampler"])
            sampler = batching["sampler"]
        elif own.get("batch_sampler") is not None:
            sampler = None
        self._batch_size = batching["batch_size"]
        self._drops_last = batching["drop_last"]
        self._samples = _stated_length(sampler)
        # These go through one range or list that holds every index.
        self._lists_indices = type(sampler) is data.SequentialSampler or (
            type(sampler) is data.RandomSampler and not sampler.replacement
        )

    def batches(self, iterator: Any) -> int | None:
        """Once the iterator has given its first batch. None if it cannot be told."""
        samples = self._samples
        if samples is None and self._lists_indices:
            samples = _indices_behind(iterator, _MAX_DEPTH)
        if samples is None:
            return None
        return int(samples // self._batch_size if self._drops_last else math.ceil(samples / self._batch_size))


def _stated_length(sampler: Any) -> int | None:
    if objects.module_name(type(sampler)).startswith("torch.utils.data."):
        own = vars(sampler)
        if type(length := own.get("num_samples", own.get("_num_samples"))) is int:
            return length
        sampler = own.get("indices")
    return len(sampler) if type(sampler) in (list, range, tuple) else None


def _indices_behind(iterator: Any, depth: int, *, in_sampler: bool = False) -> int | None:
    kind = type(iterator)
    if in_sampler and kind in (_RANGE_ITERATOR, _LIST_ITERATOR):
        indices = iterator.__reduce__()[1][0]
        return (indices.stop if type(indices) is range else len(indices)) or None
    if not depth:
        return None
    if kind in (types.GeneratorType, types.FrameType, types.CellType):
        inner = gc.get_referents(iterator)
    elif objects.is_a(iterator, sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter):
        inner = [objects.instance_dict(iterator).get("_sampler_iter")]
        in_sampler = True
    else:
        return None
    # The random sampler also has a range of its rounds, which is shorter.
    lengths = (_indices_behind(part, depth - 1, in_sampler=in_sampler) for part in inner)
    return max(filter(None, lengths), default=None)


def samples_in_batch(leading_size: int, batch_size: int | None, *, is_last: bool) -> int:
    """The leading size may be a sequence's length, so the loader's own setting comes first."""
    if batch_size and not is_last:
        return batch_size
    return min(batch_size, leading_size or batch_size) if batch_size else leading_size
