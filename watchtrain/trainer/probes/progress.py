"""Shows the collector the loops around a few of the steps, from which it works out the run's length."""

import opcode
import os
import sys
from types import CodeType, FrameType
from typing import Any

from watchtrain.common import user_code
from watchtrain.records.progress import LoopSnapshot, Scope
from watchtrain.trainer.events import Events, Listener
from watchtrain.trainer.inspection import tensors
from watchtrain.trainer.inspection.named_values import ValueReader
from watchtrain.trainer.inspection.open_loaders import OpenLoaders
from watchtrain.trainer.models import Models
from watchtrain.trainer.recorder import Recorder

# Each of the first few steps is looked at. The looks then thin out, slowly while patterns are still
# being learnt and quickly after that.
_EARLY_STEPS = 4
_LEARNING_STEPS = 100
# A look takes under a millisecond, so this costs less than 0.01%.
_MAX_SECONDS_BETWEEN_LOOKS = 10.0
# The first step of so many passes is looked at, which gives an epoch's exact length.
_EARLY_PASSES = 4
# An optimizer that has made no update for this many steps has been replaced.
_REPLACED_STEPS = 16
_MAX_FRAMES = 24
# Python 3.10 has no opcodes of their own for the jumps that close a loop.
_BACKWARD_JUMPS = [code for name, code in opcode.opmap.items() if "JUMP_BACKWARD" in name]
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

# It outlives a run, because a sweep's next run begins only after its optimizer is built.
_optimizer_origin: list[tuple[str, int]] = []


class _Looks(Listener):
    """When to look, and the look itself."""

    subject = "the run's length"

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder = recorder
        self._models = models
        self._due_step = 0  # the first look comes once this many steps have ended
        self._due_time = 0.0
        self._looks = 0
        self._first_step = 0
        self._origin: list[tuple[str, int]] = []
        self._loaders = OpenLoaders()

    def _look(self, *, is_first: bool) -> None:
        recorder = self._recorder
        step = recorder.number + 1
        self._looks += 1
        if self._looks <= 2 or step < self._first_step:  # a resumed run's count is set only by its first step
            self._first_step = step - min(self._looks, 2) + 1
        made = step - self._first_step + 1
        wait = 1 if made < _EARLY_STEPS else made // 2 if made < _LEARNING_STEPS else 2 * made
        self._due_step = recorder.number + wait
        self._due_time = recorder.step_time + _MAX_SECONDS_BETWEEN_LOOKS
        reader = ValueReader(self._loaders, self._models.latest(), recorder.number)
        scopes = []
        with tensors.without_overrides():
            for frame in _frames_around():
                file = frame.f_code.co_filename
                scope = Scope(file, frame.f_lineno or 0, user_code.is_own(file), {}, {}, {}, {}, {}, [])
                if scope.own or _has_loop(frame.f_code):
                    reader.read(frame, scope)
                scopes.append(scope)
        recorder.outbox.post(
            LoopSnapshot(recorder.outbox.rank, step, is_first, tuple(scopes), tuple(self._origin))
        )


class ScriptProgressProbe(_Looks):
    """For a script that calls `step` itself, with no hooks. It asks to hear only the steps that are due."""

    def __init__(self, recorder: Recorder, models: Models) -> None:
        super().__init__(recorder, models)
        self._origin = _stack_lines()
        recorder.request_next_step()

    def on_tick(self, now: float) -> None:
        if self._recorder.number >= self._due_step or now > self._due_time:
            self._recorder.request_next_step()

    def on_requested_step(self) -> None:
        self._look(is_first=not self._looks)
        if self._looks < _EARLY_STEPS:
            self._recorder.request_next_step()


class ProgressProbe(_Looks):
    """Looks at the updates of one optimizer, so that each look is at the same place in a step."""

    def __init__(self, recorder: Recorder, models: Models, events: Events) -> None:
        super().__init__(recorder, models)
        self._events = events
        self._optimizer = 0  # its id
        self._looked_at_passes = 0
        self._has_new_pass = False
        self._without_optimizer: Listener | None = _BackwardLooks(self)
        events.subscribe(self._without_optimizer)

    def on_optimizer_built(self, optimizer: Any) -> None:
        _optimizer_origin[:] = _stack_lines()

    def on_loader_opening(self, loader: Any) -> None:
        self._loaders.note_opening(loader)
        if self._looked_at_passes < _EARLY_PASSES and not self._has_new_pass:
            self._has_new_pass = True
            self._due_step = min(self._due_step, self._recorder.number)

    def on_loader_opened(self, iterator: Any) -> None:
        self._loaders.note_opened(iterator)

    def on_tick(self, now: float) -> None:
        if now > self._due_time:
            self._due_step = min(self._due_step, self._recorder.number)

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        if self._recorder.number < self._due_step and self._optimizer:
            return
        if self._without_optimizer:
            self._events.unsubscribe(self._without_optimizer)
            self._without_optimizer = None
        if not self._optimizer or self._recorder.number > self._due_step + _REPLACED_STEPS:
            self._optimizer = id(optimizer)
        if id(optimizer) == self._optimizer:
            self._look_at_step()

    def note_backward(self) -> None:
        """Where no optimizer is built, each backward pass is a step."""
        is_due = self._recorder.number >= self._due_step
        if is_due and (self._recorder.number or not self._models.optimizer_name()):
            self._look_at_step()

    def _look_at_step(self) -> None:
        self._looked_at_passes += self._has_new_pass
        self._has_new_pass = False
        if not self._looks:  # an optimizer that is built later, as for an attack, says nothing of this run
            self._origin = _optimizer_origin[:]
        is_first = not self._looks and (bool(self._optimizer) or not self._recorder.number)
        self._look(is_first=is_first)


class _BackwardLooks(Listener):
    """A listener of its own, so that it can leave at the first update and then cost nothing."""

    subject = _Looks.subject

    def __init__(self, probe: ProgressProbe) -> None:
        self._probe = probe

    def on_training_backward(self, loss: Any) -> None:
        self._probe.note_backward()


def _frames_around() -> list[FrameType]:
    """The outermost first. Whatever has called the user's code, such as a notebook, is left out."""
    torch_file = vars(sys.modules["torch"]).get("__file__") if "torch" in sys.modules else None
    torch_folder = os.path.dirname(torch_file) + os.sep if torch_file else "\0"
    frames = []
    outermost_own = 0
    for frame in user_code.outward(sys._getframe(1)):
        file = frame.f_code.co_filename
        if user_code.is_own(file):
            frames.append(frame)
            outermost_own = len(frames)
        elif not (
            user_code.is_watchtrain(file) or file.startswith(("<", torch_folder)) or _is_standard(file)
        ):
            frames.append(frame)
        if len(frames) == _MAX_FRAMES:
            break
    return frames[: outermost_own or None][::-1]


def _is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file


def _stack_lines() -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in _frames_around()]


def _has_loop(code: CodeType) -> bool:
    opcodes = code.co_code[::2]
    return not _BACKWARD_JUMPS or any(jump in opcodes for jump in _BACKWARD_JUMPS)
