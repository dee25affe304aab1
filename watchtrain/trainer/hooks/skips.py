"""Finds a batch that skips `backward()` while a variable keeps its graph through the next forward pass."""

import linecache
import re
from typing import Any, NamedTuple

from watchtrain.common import user_code
from watchtrain.records.observations import SkippedBackward, ValidationWithGrad
from watchtrain.records.stacks import Frame
from watchtrain.trainer import graphs
from watchtrain.trainer.hooks.validation import names_validation
from watchtrain.trainer.leaks.variables import graph_holders
from watchtrain.trainer.recorder import Recorder

# Without a loader, a skipped batch shows as more forward passes than so many steps before it had.
_STEADY_STEPS = 5
_MAX_LINES_TO_SKIP = 60
_CONTINUE = re.compile(r"(^|:)\s*continue\s*(#.*)?$")


class _Suspicion(NamedTuple):
    nodes: range  # the skipped batch's, by sequence number
    holders: tuple[str, ...]
    has_loader: bool
    in_training: bool
    step: int
    where: Frame | None


class SkipCheck:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._done = False  # it has been reported, or the loop adds up losses before one backward pass
        self._was_passed_over = False  # a backward pass has not used the suspected graph
        self._batch_began = self._skips = 0
        self._skipped: tuple[range, bool] | None = None
        self._suspicion: _Suspicion | None = None
        self._calls = self._usual_calls = self._steady_steps = 0

    def batch_came(self) -> None:
        self._batch_began = graphs.nodes_built()
        if self._suspicion and self._was_passed_over:
            self._report(self._suspicion)

    def batch_unused(self, in_training: bool, *, can_see_forward: bool) -> None:
        """The next batch is asked for, and no backward pass has followed the last."""
        built = range(self._batch_began, graphs.nodes_built())
        if built and not self._done and not self._suspicion:
            self._skipped = built, in_training
            if not can_see_forward:
                self._search(has_loader=True)

    def model_called(self, *, has_loader: bool) -> None:
        if not has_loader:
            self._calls += 1
            if self._calls == 1:
                self._batch_began = graphs.nodes_built()
            elif self._calls == self._usual_calls + 1 and self._steady_steps >= _STEADY_STEPS:
                self.batch_unused(True, can_see_forward=True)
        if self._skipped:
            self._search(has_loader=has_loader)

    def backward_began(self, loss: Any) -> None:
        if self._calls:
            self._steady_steps = self._steady_steps + 1 if self._calls == self._usual_calls else 0
            self._usual_calls, self._calls = self._calls, 0
        suspicion, self._suspicion, self._skipped = self._suspicion, None, None
        if suspicion is None:
            return
        if any(node._sequence_nr() in suspicion.nodes for node in graphs.nodes(loss.grad_fn)):
            self._done = True
        elif suspicion.has_loader:
            # Another backward pass may yet use it before the next batch comes.
            self._suspicion, self._was_passed_over = suspicion._replace(in_training=True), True
        elif any(map(names_validation, suspicion.holders)):
            self._done = True
            outbox = self._recorder.outbox
            outbox.post(ValidationWithGrad(outbox.rank, suspicion.step, None))
        elif set(suspicion.holders) & set(graph_holders(range(suspicion.nodes.stop, graphs.nodes_built()))):
            self._report(suspicion)  # the same variable holds this step's loss

    def graph_used(self) -> None:
        self._batch_began, self._skipped, self._suspicion = graphs.nodes_built(), None, None

    def interrupt(self) -> None:
        """The pass has ended, or has turned out to be validation."""
        self._skipped = None
        if self._suspicion and not self._suspicion.in_training:
            self._suspicion = None

    def close(self) -> None:
        """The second graph may be what ended the run."""
        if self._suspicion and self._suspicion.has_loader and self._suspicion.in_training:
            self._report(self._suspicion)

    def _search(self, *, has_loader: bool) -> None:
        (nodes, in_training), self._skipped = self._skipped or (range(0), False), None
        self._skips += 1
        if self._skips & (self._skips - 1) and self._skips > 4:
            return  # a loop that frees its graphs is searched ever more rarely
        if holders := graph_holders(nodes, only_scalars=not has_loader):
            step, where = self._recorder.number + 1, _skipping_line(user_code.users_line())
            self._was_passed_over = False
            self._suspicion = _Suspicion(nodes, tuple(holders[:4]), has_loader, in_training, step, where)

    def _report(self, suspicion: _Suspicion) -> None:
        self._suspicion = None
        self._done, outbox = True, self._recorder.outbox
        outbox.post(SkippedBackward(outbox.rank, suspicion.holders, suspicion.step, suspicion.where))


def _skipping_line(forward: Frame | None) -> Frame | None:
    """The `continue` between the forward pass and `backward`, if there is one."""
    if forward is None:
        return None
    for line in range(forward.line, forward.line + _MAX_LINES_TO_SKIP):
        text = linecache.getline(forward.file, line)
        if _CONTINUE.search(text):
            return user_code.frame_at(forward.file, line, forward.function)
        if ".backward(" in text or text.lstrip().startswith("def "):
            break
    return forward
