"""What is known of each DataLoader, and of each pass over one. Nothing here keeps a loader alive."""

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records import tables
from watchtrain.trainer.events import Batch
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.inspection import loaders, objects, splits, tensors
from watchtrain.trainer.passes import Pass, PassHistory
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.transport.outbox import Outbox

_data_numbers = itertools.count()
# By a dataset's id, for as long as that stands for it: a new object may get the id of one that is gone.
_datasets: dict[int, tuple[weakref.ref[Any], int]] = {}


class LoaderInfo:
    """A loader's settings and its part in the loop."""

    def __init__(self, outbox: Outbox, loader: Any) -> None:
        """`loader` is None if only its iterator has been seen."""
        self._outbox = outbox
        self._settings = None if loader is None else loaders.settings_of(loader, outbox.rank, "")
        self._length = None if loader is None else loaders.LoaderLength(loader)
        self.where = self._settings.where if self._settings else users_line()
        self.batch_size = self._settings.batch_size if self._settings else None
        self.batches: int | None = None
        self.dataset = _identity_of_data(loader)
        self.splits = frozenset() if loader is None else _splits_of(loader)
        self.role: str | None = None  # the phase that its passes have turned out to be

    def describe(self, phase: str) -> None:
        if self._settings:
            self._outbox.post(self._settings._replace(subject=phase, phase=phase, batches=self.batches))

    def assign(self, role: str) -> None:
        """A loader that has fed training stays a training loader, though it may be evaluated on too."""
        if self.role not in (role, tables.TRAINING):
            self.role = role
            self.describe(role)

    def note_first_batch(self, iterator: Any) -> None:
        if self._length and (batches := self._length.batches(iterator)):
            self.note_length(batches)

    def note_length(self, batches: int) -> None:
        self.batches = batches
        if self.role:
            self.describe(self.role)


class LoaderPass(Pass):
    def __init__(self, history: PassHistory, source: LoaderInfo) -> None:
        super().__init__(history, None)
        self.source = source
        self.trains = False  # a backward pass has followed one of its batches
        self.is_evaluated = False
        self.has_ended = False
        self.unused = 0  # batches since the last backward pass
        self.batch = Batch((), 0)  # the latest
        self.is_ahead = False  # a wrapper fetches each batch before it hands over the one before
        self.is_used = False
        self._latest_samples = 0
        self._earlier_samples = 0
        self._unused_samples = 0

    @property
    def samples(self) -> int:
        """In the batch that the script has in hand."""
        return self._earlier_samples if self.is_ahead and not self.has_ended else self._latest_samples

    def note_use(self) -> None:
        """A model, a loss or a backward pass has followed a fetch."""
        if not self.is_used:
            self.is_used = True
            self.is_ahead = self.batches == 2 and not self.has_ended

    def note_batch(self, iterator: Any, batch: Any) -> None:
        if self.batches == 1:
            self.source.note_first_batch(iterator)
        found = tensors.tensors_in(batch)
        shapes = tensors.shapes_of(found)
        is_last = self.batches >= (self.source.batches or 0)
        self._earlier_samples = self._latest_samples
        if shapes != self.batch.shapes or is_last or not self._latest_samples:
            self.batch = Batch(shapes, tensors.size_of(found))
            leading_size = next((shape[0] for shape in shapes if shape), 0)
            size = self.source.batch_size
            self._latest_samples = loaders.samples_in_batch(leading_size, size, is_last=is_last)
        self.unused += 1
        self._unused_samples += self._latest_samples

    def use_for_training(self) -> None:
        """Its batches so far were trained on."""
        if not self.trains:
            self.note_use()
            self.trains = True
            self.source.assign(tables.TRAINING)
        elif self.unused > 1:  # it takes several batches at each step
            self.is_ahead = False
        if self._unused_samples:
            self._recorder.outbox.count("samples", self._unused_samples)
        self.unused = 0
        self._unused_samples = 0

    def end(self) -> None:
        self.has_ended = True
        if not self.trains and self.batches > 1:  # it was read for something else, such as the data's mean
            self._unused_samples = 0

    def forget_unused(self) -> None:
        self.unused = 0
        self._unused_samples = 0

    def evaluate_in(self, phase: Phase | None) -> None:
        """`phase` is None where the script or a framework has entered one itself."""
        if phase:
            self.enter_late(phase)
        self.phase = phase
        self.is_evaluated = True

    def leave_evaluation(self, *, was_training: bool) -> None:
        self.phase = None
        self.is_evaluated = not was_training

    def _end_epoch(self, exhausted: bool) -> None:
        if self.trains:
            super()._end_epoch(exhausted)
        elif exhausted and not self.is_evaluated and self.source.role != tables.TRAINING:
            # It fed no model: it may have worked out the data's mean, or filled a cache.
            self.enter_late(Phase(tables.BETWEEN_EPOCHS if self._recorder.number else tables.STARTUP))


class OpenPasses:
    """Finds the pass that an iterator belongs to, and tells when the script drops the iterator."""

    def __init__(self, history: PassHistory, on_dropped: Callable[[LoaderPass], None]) -> None:
        self._history = history
        self._outbox = history.recorder.outbox
        self._on_dropped = on_dropped
        # By id, since the script's classes may define equality.
        self._sources: dict[int, tuple[weakref.ref[Any], LoaderInfo]] = {}
        self._passes: dict[int, tuple[weakref.ref[Any], LoaderPass]] = {}

    def new(self, loader: Any) -> LoaderPass:
        if id(loader) not in self._sources:
            forget = functools.partial(self._sources.pop, id(loader))
            self._sources[id(loader)] = weakref.ref(loader, forget), LoaderInfo(self._outbox, loader)
        return LoaderPass(self._history, self._sources[id(loader)][1])

    def add(self, iterator: Any, current: LoaderPass) -> None:
        key = id(iterator)
        self._drop(key)  # persistent workers keep one iterator for all passes
        self._passes[key] = weakref.ref(iterator, lambda _: self._drop(key)), current

    def of(self, iterator: Any) -> LoaderPass:
        key = id(iterator)
        if key not in self._passes:  # made before the hooks were there, or by a subclass
            self.add(iterator, LoaderPass(self._history, LoaderInfo(self._outbox, None)))
        return self._passes[key][1]

    def remove(self, iterator: Any) -> None:
        self._passes.pop(id(iterator), None)

    def clear(self) -> None:
        self._passes.clear()
        self._sources.clear()

    def _drop(self, key: int) -> None:
        if entry := self._passes.pop(key, None):
            try:
                self._on_dropped(entry[1])
            except Exception as error:
                warn_of_fault(error)


def _splits_of(loader: Any) -> frozenset[str]:
    names = splits.names_in(splits.scripts_frames())
    dataset = objects.instance_dict(loader).get("dataset")
    return splits.of_objects(names, [loader]) or splits.of_objects(names, [dataset])


def _identity_of_data(loader: Any) -> int:
    """Equal for loaders that go over all of one dataset. Other samplers may each take a part of it."""
    data = sys.modules["torch.utils.data"]
    own = objects.instance_dict(loader)
    whole = data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler
    if type(own.get("sampler")) not in whole:
        return next(_data_numbers)
    dataset = own["dataset"]
    if id(dataset) not in _datasets:
        witness = dataset if type(dataset).__weakrefoffset__ else loader  # a list takes no weak reference
        forget = functools.partial(_datasets.pop, id(dataset))
        _datasets[id(dataset)] = weakref.ref(witness, forget), next(_data_numbers)
    return _datasets[id(dataset)][1]
