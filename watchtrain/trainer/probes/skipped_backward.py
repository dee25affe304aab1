"""Finds a batch that skips `backward()` while a variable keeps its graph through the next forward pass.

Autograd numbers its nodes in order, so each batch's graph is a range of numbers. With a loader, a skipped
batch shows at the next fetch. Without one, it shows as a step that has built twice the usual graph, and
the probe then watches the forward passes for the next such batch.
"""

from typing import Any, NamedTuple

from watchtrain.common.user_code import users_line
from watchtrain.records.observations import SkippedBackward
from watchtrain.records.stacks import Frame
from watchtrain.trainer.events import Batch, Evaluation, Listener, ModelCall
from watchtrain.trainer.inspection import graphs
from watchtrain.trainer.probes.variables import graph_holders
from watchtrain.trainer.recorder import Recorder

# So many graphs of one size in a row make it the usual size.
_STEADY_STEPS = 5
# A loop that frees its skipped graphs is searched this often, and then only when the count has doubled.
_FREE_SEARCHES = 4
_MAX_HOLDERS = 4


class _Skip(NamedTuple):
    nodes: range  # the skipped batch's
    holders: tuple[str, ...]
    has_loader: bool
    in_training: bool  # its pass has been trained on, so it is no evaluation yet to be recognised
    step: int
    where: Frame | None
    was_passed_over: bool = False  # a backward pass has come, and has not used that graph


class SkippedBackwardProbe(Listener):
    subject = "the check for skipped backward passes"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._is_done = False  # it has been posted, or the loop adds up losses before one backward pass
        self._sees_forwards = True
        self._searches = 0
        self._batch_began: int | None = None  # the first node's number
        self._has_loader = False
        self._skipped: tuple[range, bool] | None = None  # its nodes, and whether it is in training
        self._suspicion: _Skip | None = None
        self._usual_nodes = 0
        self._steady_steps = 0
        self._watches_forwards = False

    def on_forwards_hidden(self) -> None:
        self._sees_forwards = False

    def on_batch_fetched(self) -> None:
        self._batch_began = graphs.nodes_built()
        self._has_loader = True
        if self._suspicion and self._suspicion.was_passed_over:
            self._post(self._suspicion)

    def on_batch_skipped(self, in_training: bool) -> None:
        if self._batch_began is None or self._is_done or self._suspicion:
            return
        if built := range(self._batch_began, graphs.nodes_built()):
            self._skipped = built, in_training
            if not self._sees_forwards:
                self._search()

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        if self._batch_began is None:
            self._batch_began = graphs.nodes_built()
        elif self._watches_forwards and self._is_a_whole_step(graphs.nodes_built() - self._batch_began, 1):
            self.on_batch_skipped(True)
            self._batch_began = graphs.nodes_built()
        if self._skipped:
            self._search()
        return self._watches_forwards and not self._is_done

    def on_training_backward(self, loss: Any) -> None:
        if self._batch_began is not None and not self._has_loader:
            self._note_size(graphs.nodes_built() - self._batch_began)
        suspicion = self._suspicion
        self._forget()
        if suspicion is None:
            return
        if any(node._sequence_nr() in suspicion.nodes for node in graphs.nodes(loss.grad_fn)):
            self._is_done = True
        elif suspicion.has_loader:
            # Another backward pass may yet use it before the next batch comes.
            self._suspicion = suspicion._replace(in_training=True, was_passed_over=True)
        elif set(suspicion.holders) & set(graph_holders(range(suspicion.nodes.stop, graphs.nodes_built()))):
            self._post(suspicion)  # the same variable holds this step's loss

    def on_gradients(self, loss: Any, is_final: bool) -> None:
        self._forget()

    def on_evaluation_batch(self, evaluation: Evaluation, batch: Batch) -> None:
        self._interrupt()

    def on_evaluation_call(self, evaluation: Evaluation, call: ModelCall) -> bool:
        self._interrupt()
        return False

    def on_pass_ended(self) -> None:
        self._interrupt()

    def on_close(self) -> None:
        """The second graph may be what ended the run."""
        if self._suspicion and self._suspicion.has_loader and self._suspicion.in_training:
            self._post(self._suspicion)

    def _forget(self) -> None:
        self._batch_began = None
        self._has_loader = False
        self._skipped = None
        self._suspicion = None

    def _interrupt(self) -> None:
        suspicion = self._suspicion
        self._forget()
        self._suspicion = suspicion if suspicion and suspicion.in_training else None

    def _note_size(self, nodes: int) -> None:
        if nodes == self._usual_nodes:
            self._steady_steps += 1
        elif self._steady_steps < _STEADY_STEPS:
            self._usual_nodes = nodes
            self._steady_steps = 0
        else:
            self._watches_forwards |= self._is_a_whole_step(nodes, 2)

    def _is_a_whole_step(self, nodes: int, steps: int) -> bool:
        """A skipped batch lacks at most the last few operations on its loss."""
        return not self._has_loader and nodes >= (steps - 0.25) * self._usual_nodes > 0

    def _search(self) -> None:
        assert self._skipped
        nodes, in_training = self._skipped
        self._skipped = None
        self._searches += 1
        if self._searches > _FREE_SEARCHES and self._searches & (self._searches - 1):
            return
        if holders := graph_holders(nodes, only_scalars=not self._has_loader):
            step = self._recorder.number + 1
            named = tuple(holders[:_MAX_HOLDERS])
            self._suspicion = _Skip(nodes, named, self._has_loader, in_training, step, users_line())

    def _post(self, suspicion: _Skip) -> None:
        self._suspicion = None
        self._is_done = True
        outbox = self._recorder.outbox
        outbox.post(SkippedBackward(outbox.rank, suspicion.holders, suspicion.step, suspicion.where))
