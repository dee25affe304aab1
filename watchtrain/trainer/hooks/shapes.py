"""What input shapes that were not seen before cost, under `cudnn.benchmark` or `torch.compile`."""

import sys
import threading
from collections import deque
from time import monotonic
from typing import Any, NamedTuple

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import NewShapes
from watchtrain.records.stacks import Frame
from watchtrain.trainer.hooks.batches import Shapes, shapes_text
from watchtrain.trainer.recorder import Recorder

_MAX_SHAPES = 4096
_WINDOW_STEPS = 100
# A short last batch, a batch of one and a size that turns dynamic are compiled again in any run.
_MIN_RECOMPILES = 4
_MIN_TUNED_SHAPES = 20
_MIN_SHARE = 0.2
_CLEARING_SHARE = 0.1
_CLEAR_SECONDS = 30.0
_MIN_KNOWN_STEPS = 5
_MOSTLY_NEW = 0.8


class _Step(NamedTuple):
    seconds: float
    is_new: bool
    compile_seconds: float


class ShapeCosts:
    def __init__(self, recorder: Recorder) -> None:
        self.matter = False  # something is compiled, or tuned by cuDNN
        self._recorder = recorder
        self._seen: dict[Shapes, None] = {}
        self._latest: Shapes = ()
        self._is_new = self._tunes = self._in_compiler = False
        self._began = self._compile_seconds = self._troubled = 0.0
        self._window: deque[_Step] = deque(maxlen=_WINDOW_STEPS)
        self._steps_since_new = _WINDOW_STEPS
        self._where: Frame | None = None
        self._posted: NewShapes | None = None

    def batch_came(self, model: Any, args: tuple[Any, ...], shapes: Shapes) -> None:
        """The model's own input counts, where it is a tensor: the loop may have resized the batch."""
        first = args[0] if args else None
        is_plain = type(first) is sys.modules["torch"].Tensor and not first.is_nested  # type: ignore[union-attr]
        shapes = (first.shape,) if is_plain else shapes  # type: ignore[union-attr]
        self._began = self._began or monotonic()
        if shapes == self._latest:
            return
        self._latest = shapes
        if shapes not in self._seen:
            self._is_new = bool(self._seen)
            if len(self._seen) >= _MAX_SHAPES:
                del self._seen[next(iter(self._seen))]
            self._seen[shapes] = None
            self._tunes = self._tunes or (is_plain and _is_tuned_by_cudnn(model, first))
            if self._tunes:
                self.matter, self._where = True, users_line()

    def compiling(self, *_: Any, **__: Any) -> float | None:
        if self._in_compiler or threading.get_ident() != self._recorder.thread:
            return None
        self.matter = self._in_compiler = True
        return monotonic()

    def compiled(self, began: float, _: Any) -> None:
        self._in_compiler, seconds = False, monotonic() - began
        self._recorder.outbox.tally("compile_seconds", seconds)
        if not self._recorder.evaluating:
            self._compile_seconds += seconds
            self._where = users_line()

    def step_ended(self) -> None:
        is_costly = self._is_new and (self._tunes or self._compile_seconds)
        self._steps_since_new = 0 if is_costly else self._steps_since_new + 1
        if self._steps_since_new < _WINDOW_STEPS and self._began:
            self._window.append(_Step(monotonic() - self._began, self._is_new, self._compile_seconds))
            if is_costly:
                self._judge()
        if self._posted:
            self._review(self._posted)
        self._is_new, self._began, self._compile_seconds = False, 0.0, 0.0

    def _judge(self) -> None:
        steps, outbox = self._window, self._recorder.outbox
        lost = recompiling_loss(steps)
        cause: Any = "torch.compile"
        if lost is None and self._tunes:
            cause, lost = "cudnn.benchmark", tuning_loss(steps)
        share = lost and lost / sum(step.seconds for step in steps)
        unmeasured = cause == "cudnn.benchmark" and lost is None and _is_mostly_new(steps)
        if unmeasured or (share and share >= (_CLEARING_SHARE if self._posted else _MIN_SHARE)):
            examples = tuple(shapes_text(shapes) for shapes in list(self._seen)[-3:])
            onset = self._posted.step if self._posted else self._recorder.number + 1
            self._posted = NewShapes(
                outbox.rank, cause, len(self._seen), examples, lost, share, onset, self._where
            )
            outbox.post(self._posted)
            self._troubled = monotonic()

    def _review(self, posted: NewShapes) -> None:
        if self._is_new and posted.cause == "torch.compile":
            self._troubled = (
                monotonic()
            )  # past its limit the compiler gives up, and new shapes run uncompiled
        elif monotonic() - self._troubled > _CLEAR_SECONDS and self._steps_since_new > _MIN_KNOWN_STEPS:
            self._recorder.outbox.post(posted._replace(active=False))
            self._posted = None
            self._window.clear()


def recompiling_loss(steps: deque[_Step]) -> float | None:
    seconds = [step.compile_seconds for step in steps if step.is_new and step.compile_seconds]
    return sum(seconds) if len(seconds) >= _MIN_RECOMPILES else None


def tuning_loss(steps: deque[_Step]) -> float | None:
    """How much longer the steps with a new shape took than the others; None if either kind is rare."""
    new = [step.seconds for step in steps if step.is_new]
    known = [step.seconds for step in steps if not step.is_new]
    if len(new) < _MIN_TUNED_SHAPES or len(known) < _MIN_KNOWN_STEPS:
        return None
    return max(sum(new) - len(new) * sum(known) / len(known), 0.0)


def _is_mostly_new(steps: deque[_Step]) -> bool:
    """Then there is nothing to compare with, and cuDNN tries out its algorithms at nearly every step."""
    return len(steps) >= _WINDOW_STEPS // 2 and sum(step.is_new for step in steps) >= _MOSTLY_NEW * len(steps)


def _is_tuned_by_cudnn(model: Any, first_input: Any) -> bool:
    torch = sys.modules["torch"]
    if not (first_input.is_cuda and torch.backends.cudnn.benchmark and torch.backends.cudnn.enabled):
        return False
    return any(isinstance(layer, torch.nn.modules.conv._ConvNd) for layer in model.modules())
