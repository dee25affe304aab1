"""What is known of each DataLoader, and of each pass over one."""

import itertools
import sys
from typing import Any

from watchtrain.common.user_code import users_line
from watchtrain.records import tables
from watchtrain.records.stacks import Frame
from watchtrain.trainer.hooks.batches import Shapes, shapes_of, size_of, tensors_in
from watchtrain.trainer.loaders import loader_settings
from watchtrain.trainer.passes import Pass
from watchtrain.trainer.phases import Phase
from watchtrain.trainer.recorder import Recorder

_MIN_LIKE_BATCHES = 4
_PARTS = itertools.count()
_WHOLE_SAMPLERS = ("SequentialSampler", "RandomSampler", "WeightedRandomSampler", "DistributedSampler")


class Source:
    """A loader's settings and its part in the loop. It does not keep the loader alive."""

    def __init__(self, recorder: Recorder, loader: Any) -> None:
        self._outbox = recorder.outbox
        self._settings = None if loader is None else loader_settings(recorder, loader, "")
        self.where: Frame | None = self._settings.where if self._settings else users_line()
        self.batches = self._settings and self._settings.batches
        self.batch_size = self._settings and self._settings.batch_size
        # Tells its data from other loaders'. Two that share a dataset may sample different parts of it.
        takes_all = type(getattr(loader, "sampler", None)).__name__ in _WHOLE_SAMPLERS
        self.dataset = id(loader.dataset) if takes_all else next(_PARTS)
        self.role: str | None = None  # the phase that its passes have turned out to be

    def describe(self, phase: str) -> None:
        if self._settings:
            self._outbox.post(self._settings._replace(subject=phase, phase=phase))

    def assign(self, role: str) -> None:
        """A loader that has fed training stays a training loader, though it may be evaluated on too."""
        if self.role not in (role, tables.TRAINING):
            self.role = role
            self.describe(role)


class LoaderPass(Pass):
    def __init__(self, recorder: Recorder, source: Source) -> None:
        super().__init__(recorder, None)
        self.source = source
        self.tie: Any = None  # the weak reference that tells when its iterator is gone
        self.trains = False  # a backward pass has followed one of its batches
        self.evaluated = self.ended = False
        self.given = 0  # also counts the batches that `Watch.wrap` has timed
        self.unused = self.unused_samples = 0  # since the last backward pass
        self.shapes: Shapes = ()
        self.first_shapes: Shapes = ()
        self.size_bytes = self.samples = 0  # of the latest batch that was measured
        self._has_varied = False
        self._leading = 0

    def enter_late(self, phase: Phase) -> None:
        """Give the phase what the pass has taken since the last step."""
        since_start = self._step_time == self._recorder.step_time and not self.evaluated
        since = self._began if since_start else self._recorder.outbox.now()
        self._recorder.enter_late(phase, since, self._wait_seconds if since_start else 0.0)

    def _end_epoch(self, exhausted: bool) -> None:
        if self.trains:
            super()._end_epoch(exhausted)
        elif exhausted and not self.evaluated and self.source.role != tables.TRAINING:
            # It fed no model: it may have worked out the data's mean, or filled a cache.
            self.enter_late(Phase(tables.BETWEEN_EPOCHS if self._recorder.number else tables.STARTUP))

    def measure(self, batch: Any) -> None:
        self.given += 1
        self.unused += 1
        tensors = tensors_in(batch, sys.modules["torch"].Tensor)
        shapes = shapes_of(tensors)
        if shapes != self.shapes:
            self._has_varied = self.given > 1
            self.shapes, self.size_bytes = shapes, size_of(tensors)
            self.first_shapes = self.first_shapes or shapes
            self._leading = next((shape[0] for shape in shapes if shape), 0)
        # The leading size may be a sequence's length, so the loader's own setting comes first.
        samples, batches = self.source.batch_size, self.source.batches
        if not samples or (self._leading and self.given >= (batches or 0) and self._leading < samples):
            samples = self._leading
        self.samples = samples
        self.unused_samples += samples

    def like_batches_ahead(self) -> int:
        """How many more batches should be just like the latest. The last of a pass may be short."""
        if not self.trains or self._has_varied or self.given < _MIN_LIKE_BATCHES:
            return 0
        return (self.source.batches or sys.maxsize) - self.given - 1
