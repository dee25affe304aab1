"""Picks up the scalars that the script sends to TensorBoard, wandb, MLflow or Stable-Baselines3."""

import itertools
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from watchtrain.trainer.hooks.patching import Patches
from watchtrain.trainer.hooks.steps import Steps

# The hooks' own curves keep their names: what a script logs as `loss` may be a sum over an epoch.
_TAKEN_NAMES = frozenset(("loss", "lr", "time", "step", "step_seconds", "wait_seconds"))
_MAX_DEPTH = 4
# Modules that copy a framework's values to a tracker, often under other names, or add the machine's readings.
_RELAYS = (
    "lightning.pytorch.trainer.connectors.logger_connector",
    "pytorch_lightning.trainer.connectors.logger_connector",
    "transformers.integrations.integration_utils",
    "ultralytics.utils.callbacks.",
    *("fastai.callback.tensorboard", "fastai.callback.wandb", "wandb.integration.keras"),
    "stable_baselines3.common.logger",
    "deepspeed.monitor.",
    *("mlflow.keras", "mlflow.pytorch", "mlflow.utils.autologging_utils", "mlflow.system_metrics"),
)
# Between a relay and our hook lie the framework's logger, the tracker's own layers and their decorators.
_MAX_CALLERS = 16


def hook_loggers(patches: Patches, steps: Steps) -> None:
    def log(values: Any, script_step: Any) -> None:
        if not _is_passed_on():
            log_scalars(steps, values, script_step)

    def scalar(_: Any, tag: Any, scalar_value: Any, global_step: Any = None, *__: Any, **___: Any) -> None:
        log({tag: scalar_value}, global_step)

    def scalars(
        _: Any, main_tag: Any, tag_scalar_dict: Any, global_step: Any = None, *__: Any, **___: Any
    ) -> None:
        log({main_tag: tag_scalar_dict}, global_step)

    def wandb_log(_: Any, data: Any = None, step: Any = None, *__: Any, **___: Any) -> None:
        if step is None and isinstance(data, dict):
            step = dict.get(data, "global_step")
        log(data, step)

    # MLflow has filled in zero where the script gave no step.
    def mlflow_metric(
        _: Any,
        run_id: Any,
        key: Any,
        value: Any,
        timestamp: Any = None,
        step: Any = None,
        *__: Any,
        **___: Any,
    ) -> None:
        log({key: value}, _unless_zero(step))

    def mlflow_batch(_: Any, run_id: Any, metrics: Any = (), *__: Any, **___: Any) -> None:
        if type(metrics) in (list, tuple):
            for step, group in itertools.groupby(metrics, lambda metric: _unless_zero(metric.step)):
                log({metric.key: metric.value for metric in group}, step)

    def baselines_dump(logger: Any, step: Any = None) -> None:
        log_scalars(steps, logger.name_to_value, step)

    def hook(module: str, owner: str, subject: str, **methods: Any) -> None:
        def patch(found: Any) -> None:
            for method, before in methods.items():
                patches.around(getattr(found, owner), method, before)

        patches.on_import(module, f"the scalars for {subject}", patch)

    for writer in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        hook(writer, "SummaryWriter", "TensorBoard", add_scalar=scalar, add_scalars=scalars)
    # Below `log`, which `wandb.init` may have bound to `wandb.log` already.
    hook("wandb.sdk.wandb_run", "Run", "wandb", _log=wandb_log)
    # `mlflow.log_metric` and `mlflow.log_metrics` come this way too.
    hook("mlflow.tracking.client", "MlflowClient", "MLflow", log_metric=mlflow_metric, log_batch=mlflow_batch)
    hook("stable_baselines3.common.logger", "Logger", "Stable-Baselines3", dump=baselines_dump)


def log_scalars(steps: Steps, values: Any, script_step: Any = None) -> None:
    """Leaves out what is no scalar, such as an image, without a warning: it was not meant for us."""
    if isinstance(values, Mapping):
        named = {f"logged/{name}" if name in _TAKEN_NAMES else name: v for name, v in _scalars(values)}
        if named:
            steps.log(named, script_step)


def _is_passed_on() -> bool:
    """Whether a library is sending on values that we have had from their source."""
    frame: Any = sys._getframe(1)
    for _ in range(_MAX_CALLERS):
        if frame is None:
            break
        module = frame.f_globals.get("__name__")
        if type(module) is str and module.startswith(_RELAYS):
            return True
        frame = frame.f_back
    return False


def _unless_zero(step: Any) -> Any:
    return None if type(step) is int and step == 0 else step


def _scalars(values: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            if depth < _MAX_DEPTH:
                yield from _scalars(value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, numbers.Real) or _is_one_number(value):
            yield f"{prefix}{key}", value


def _is_one_number(value: Any) -> bool:
    if not hasattr(value, "item") or getattr(getattr(value, "dtype", None), "kind", "f") not in "biuf":
        return False
    return all(size == 1 for size in getattr(value, "shape", (0,)))
