"""What happens in a training loop, told to whoever listens.

`Listener` lists the events. `hooks/torch_patches` emits what torch does, `hooks/loop.py` what that
means, and the recorder the rest. All come on the training thread. A listener may look at the tensors
and modules that it is given, and must keep none of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from watchtrain.records.stacks import Frame
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.inspection import graphs
from watchtrain.trainer.inspection.tensors import Shapes


class ModelCall:
    """The script calls a module that has parameters or other modules in it."""

    __slots__ = ("grad_enabled", "inputs", "module", "train_mode")

    def __init__(self, module: Any, inputs: tuple[Any, ...], grad_enabled: bool, train_mode: bool) -> None:
        self.module = module
        self.inputs = inputs
        self.grad_enabled = grad_enabled
        self.train_mode = train_mode


class Batch(NamedTuple):
    shapes: Shapes
    size_bytes: int


class LossTerm:
    """A part that a loss may be made of, just as a loss function, a reduction or a module gives it."""

    def __init__(self, kind: str, name: str, tensor: Any, count: Any, reduction: str = "mean") -> None:
        self.kind = kind  # "function", "reduction" or "module"
        self.name = name  # equal for the same computation at two lines
        self.tensor = tensor
        self.count = count  # of the values behind it; a tensor if only the GPU knows
        self.reduction = reduction  # "mean", "sum", or "none" if it is no single number yet


class Evaluation:
    """A stretch in which the trained model is run and not trained. Only the loop changes it."""

    def __init__(self, training_datasets: set[int]) -> None:
        self.datasets: set[int] = set()  # of its loaders
        self.training_datasets = training_datasets  # of all loaders that feed training, also later
        self.batches = 0  # from those loaders
        self.is_held_out = False  # its data are known not to be the training data
        self.is_on_training_data = False  # without a loader, they are known to be
        self.is_partial = False  # it was recognised only after its first batches
        self.is_confirmed = True  # False for calls that have turned out to be something else
        self.is_declared = False  # the script or a framework has entered its phase
        # Of the loader that gave its latest batch.
        self.dataset: int | None = None
        self.splits: frozenset[str] = frozenset()  # what the loader's names say, such as "test"
        self.where: Frame | None = None  # the first call of the model, or else the loop over batches
        self.ran_model = False
        self.had_grad = False  # the model ran with autograd on
        self.in_eval_mode = False
        self.took_gradients = False  # as an attack or a physical law's residual does
        self._nodes_before = graphs.nodes_built()

    @property
    def samples(self) -> int:
        """In the batch at hand, if a loader has given it."""
        return 0

    @property
    def nodes(self) -> range:
        """The numbers of the autograd nodes that it has made so far."""
        return range(self._nodes_before, graphs.nodes_built())

    @property
    def has_unused_graphs(self) -> bool:
        return self.had_grad and not self.took_gradients and len(self.nodes) > 1


class Listener:
    """Override the events that matter, and hand the object to `Events.subscribe`."""

    subject = "some readings"  # what the verdict calls unchecked if this listener fails

    # With or without the hooks.

    def on_tick(self, now: float) -> None:
        """At a step, a log or a fetch, up to ten times a second."""

    def on_requested_step(self) -> None:
        """The training step that `Recorder.request_next_step` asked for is about to be recorded."""

    def on_validation_value(self, value: Any) -> None:
        """The script has handed over a validation metric that is no float."""

    def on_cell_ended(self) -> None:
        """In a notebook, a cell that has trained is over."""

    def on_close(self) -> None:
        """The run ends."""

    # What torch does. The loop listens to these; a probe seldom needs to.

    def on_loader_opening(self, loader: Any) -> None:
        """`iter` is called on a DataLoader."""

    def on_loader_opened(self, iterator: Any) -> None:
        """That call has ended; `iterator` is None if it raised."""

    def on_fetch_began(self, iterator: Any) -> None:
        """`next` is called on a DataLoader's iterator."""

    def on_fetch_ended(self, iterator: Any, batch: Any, error: type | None) -> None:
        """That call has given a batch, or raised an error of this type."""

    def on_forward(self, call: ModelCall) -> bool:
        """The first call after a fetch, a backward pass or an update. Return True to hear the next."""
        return False

    def on_forwards_hidden(self) -> None:
        """Something is compiled, so from now on most calls of modules go unseen."""

    def on_compiled(self, seconds: float) -> None:
        """torch.compile has worked for that long."""

    def on_loss_term(self, term: LossTerm) -> None:
        """Only while a listener has opened the loss taps."""

    def on_backward_began(self, loss: Any) -> None:
        """`backward()` is called."""

    def on_backward_ended(self, loss: Any, value: Any) -> None:
        """`value` is the loss as `tensors.weighted_copy` gives it."""

    def on_gradients(self, loss: Any, is_final: bool) -> None:
        """A graph is used some other way, as by `autograd.grad`. Unless final, to build a further graph."""

    def on_scale(self, scaler: Any) -> None:
        """A GradScaler multiplies the losses of this step."""

    def on_clipped(self, norm: Any, part: int) -> None:
        """Gradients of this norm, as `tensors.value_of` gives it, are clipped. `part` tells whose."""

    def on_optimizer_built(self, optimizer: Any) -> None:
        """Its constructor has returned."""

    def on_update_began(self) -> None:
        """An optimizer's `step` is called, with no closure."""

    def on_update(self, optimizer: Any) -> None:
        """It has stepped, or a GradScaler has skipped its step."""

    def on_framework_update(self) -> None:
        """A framework's own update, which it has announced with `on_update_began`, is done."""

    def on_load(self, loaded: Any) -> None:
        """`torch.load` has read a file."""

    def on_optimizer_restored(self, optimizer: Any) -> None:
        """Its `load_state_dict` has returned."""

    def on_save_began(self) -> None:
        """A checkpoint is written."""

    def on_save_ended(self) -> None:
        """That call has ended."""

    # What the loop makes of it.

    def on_training_batch(self, batch: Batch) -> None:
        """A batch that is about to be trained on, from a loader or else as the model gets it."""

    def on_batch_fetched(self) -> None:
        """A loader has given a batch that may be trained on."""

    def on_batch_skipped(self, in_training: bool) -> None:
        """The next batch is asked for, and no backward pass has followed the last."""

    def on_pass_ended(self) -> None:
        """A pass over a loader is used up, or was left."""

    def on_training_forward(self, call: ModelCall, batch: Batch | None) -> bool:
        """A model runs with autograd on, outside evaluation. It may be a frozen one: ask `Models.is_trained`.

        As with `on_forward`, return True to hear of the next call in this step too.
        """
        return False

    def on_training_backward(self, loss: Any) -> None:
        """A backward pass that belongs to training is about to begin."""

    def on_training_update(self, optimizer: Any, discarded_batches: int) -> None:
        """An update ends a step.

        If it comes after a whole pass over a loader, `discarded_batches` counts the batches whose gradients
        were cleared before it and so changed nothing. Otherwise that is zero.
        """

    def on_step_ended(self, loss: Any) -> None:
        """`loss` is the step's, as `tensors.weighted_copy` gives it, or None."""

    def on_evaluation_began(self, evaluation: Evaluation) -> None:
        """So it seems. If it turns out to be training, `on_training_backward` comes in place of its end."""

    def on_evaluation_batch(self, evaluation: Evaluation, batch: Batch) -> None:
        """A loader has given a batch to it."""

    def on_evaluation_call(self, evaluation: Evaluation, call: ModelCall) -> bool:
        """The trained model runs in it. Return True to hear of the next call on this batch too."""
        return False

    def on_evaluation_ended(self, evaluation: Evaluation) -> None:
        """It is over, and is now certain not to have been training."""


_EVENTS = tuple(name for name in vars(Listener) if name.startswith("on_"))


class Events(Listener):
    """Calling an event here calls it on each subscriber, and never raises."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Any]] = {name: [] for name in _EVENTS}
        self._essential: list[Listener] = []
        for name, handlers in self._handlers.items():
            setattr(self, name, self._broadcaster(handlers))

    def subscribe(self, listener: Listener, *, essential: bool = False) -> None:
        """A listener that raises hears no more, unless it is essential."""
        if essential:
            self._essential.append(listener)
        for name, handlers in self._handlers.items():
            if getattr(type(listener), name) is not getattr(Listener, name):
                handlers.append(getattr(listener, name))

    def unsubscribe(self, listener: Listener) -> None:
        for handlers in self._handlers.values():
            handlers[:] = [handler for handler in handlers if handler.__self__ is not listener]

    def pause(self) -> Callable[[], None]:
        """Nobody hears anything until the function that this returns is called."""
        held = {name: handlers[:] for name, handlers in self._handlers.items()}
        for handlers in self._handlers.values():
            handlers.clear()

        def resume() -> None:
            for name, handlers in held.items():
                self._handlers[name][:0] = handlers

        return resume

    def _broadcaster(self, handlers: list[Any]) -> Callable[..., bool]:
        def broadcast(*arguments: Any) -> bool:
            wants_more = False
            for handler in handlers[:]:
                try:
                    if handler(*arguments):
                        wants_more = True
                except Exception as error:
                    warn_of_fault(error, handler.__self__.subject)
                    if handler.__self__ not in self._essential:
                        self.unsubscribe(handler.__self__)
            return wants_more

        return broadcast
