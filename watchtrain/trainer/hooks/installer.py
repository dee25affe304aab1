"""Puts the patches, the loop and the probes that need them in place for one run."""

from collections.abc import Callable
from typing import Any

from watchtrain.records.observations import Hooked
from watchtrain.trainer.events import Events
from watchtrain.trainer.hooks.framework_patches import add_framework_callbacks
from watchtrain.trainer.hooks.loop import Loop
from watchtrain.trainer.hooks.scalars import hook_loggers
from watchtrain.trainer.hooks.torch_patches import TorchPatches
from watchtrain.trainer.hooks.trials import Trials
from watchtrain.trainer.models import Models
from watchtrain.trainer.passes import PassHistory
from watchtrain.trainer.probes.batches import BatchProbe
from watchtrain.trainer.probes.optimizer import OptimizerProbe
from watchtrain.trainer.probes.progress import ProgressProbe
from watchtrain.trainer.probes.shapes import ShapeProbe
from watchtrain.trainer.probes.skipped_backward import SkippedBackwardProbe
from watchtrain.trainer.probes.step_parts import StepPartsProbe
from watchtrain.trainer.probes.validation import ValidationGraphProbe, ValidationModeProbe
from watchtrain.trainer.probes.validation_loss import ValidationLossProbe


class Hooks:
    def __init__(
        self, history: PassHistory, events: Events, models: Models, begin_trial: Callable[[Any], None]
    ) -> None:
        recorder = history.recorder
        self.events = events
        self.loop = Loop(history, events, models)
        events.subscribe(self.loop, essential=True)
        for probe in (
            BatchProbe(recorder),
            StepPartsProbe(recorder),
            OptimizerProbe(recorder, models),
            ValidationGraphProbe(recorder),
            ValidationModeProbe(recorder),
            SkippedBackwardProbe(recorder),
            ShapeProbe(recorder),
        ):
            events.subscribe(probe)
        if recorder.outbox.rank == 0:  # it stands for the run
            events.subscribe(ProgressProbe(recorder, models, events))
        self.torch = TorchPatches(events, recorder)
        events.subscribe(ValidationLossProbe(recorder, self.torch.loss_taps))
        events.subscribe(Trials(recorder, events, models, begin_trial))  # last, since it may end the run
        self.patches = self.torch.patches
        self.torch.install()
        hook_loggers(self.patches, self.loop.steps)
        add_framework_callbacks(self.patches)
        recorder.outbox.post(Hooked(recorder.outbox.rank))

    def remove(self, *, was_cut_short: bool) -> None:
        self.torch.close()
        self.patches.undo()
        self.loop.close(was_cut_short=was_cut_short)
