"""Follows a DeepSpeed engine that the script drives itself. Under another framework, that one is followed.

The engine scales the loss before its backward pass, and ZeRO steps the optimizer once for each group.
"""

import weakref
from collections.abc import Callable
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer import frameworks
from watchtrain.trainer.frameworks import Follower, FrameworkRun, own_copy


class _DeepSpeed(Follower):
    def __init__(self, run: FrameworkRun) -> None:
        super().__init__(run)
        self.engine: Callable[[], Any] = lambda: None  # gives the one whose updates are the steps
        self._has_loss = False  # of the batch under way
        self._is_divided = False  # the script has divided its losses for accumulation itself
        owner = "deepspeed.runtime.engine:DeepSpeedEngine"
        run.patch(f"{owner}.__init__", self._before_building)
        run.patch(f"{owner}._take_model_step", self._before_update, self._after_update)
        run.time_as(tables.CHECKPOINT, f"{owner}.save_checkpoint")

    def backward(
        self, engine: Any, loss: Any, retain_graph: bool = False, scale_wrt_gas: bool = True
    ) -> None:
        self._is_divided = not scale_wrt_gas
        self.scale(engine, loss)

    def scale(self, engine: Any, loss: Any) -> None:
        """For scripts that call `engine.scale(loss).backward()`."""
        self.run.begin_batch()
        if engine is self.engine():
            self._has_loss = True
            self.run.add_loss(own_copy(loss))
        else:  # such as a critic beside an actor
            self.run.add_value("loss_2", own_copy(loss), average=True)

    def step(self, engine: Any, *_: Any, **__: Any) -> None:
        """It is called for each batch, and updates only after the last of an accumulation."""
        unscaled = self.run.take_backward_loss()
        if engine is not self.engine():
            return
        if not self._has_loss:  # the script has called `loss.backward()`
            self.run.begin_batch()
            self.run.add_loss(unscaled)
        self._has_loss = False

    def _before_building(self, *_: Any, **__: Any) -> None:
        """An engine that is built after training has begun is that of the next trial."""
        if self.is_fitting:
            self.run.end_fit()

    def _before_update(self, engine: Any, *_: Any, **__: Any) -> Any:
        if not self.is_fitting:
            return None
        self.run.begin_update()
        return engine

    def _after_update(self, engine: Any, _: Any, error: type | None) -> None:
        if error is not None:
            return
        self.run.end_update()
        if engine is self.engine():
            self.run.add_value("grad_norm", own_copy(vars(engine).get("_global_grad_norm")))
            self.run.end_step(average=not self._is_divided)
        self.run.write_values()


def dispatch(method: str, engine: Any, *args: Any, **kwargs: Any) -> None:
    run = frameworks.join(None)
    if run and run.fitter is None and not run.is_searching_rate:
        follower = _DeepSpeed.begin_fit(None, engine.global_steps, None, model=engine.module)
        if follower:
            follower.engine = weakref.ref(engine)
    if _DeepSpeed.has_begun_fit():
        _DeepSpeed.hear(method, engine, *args, **kwargs)
