"""Under `watchtrain run`, every Python process waits here until it shows that it is a trainer.

Building an optimizer, a backward pass and a framework's `fit` show it. Reading a DataLoader, crashing
and taking long do so only in the script itself: not in a launcher, nor in a child of a trainer.
"""

import contextlib
import os
import sys
import threading
import time
from typing import Any

from watchtrain.common.run_environment import (
    COMMAND_VARIABLE,
    NAME_VARIABLE,
    TOTAL_STEPS_VARIABLE,
    is_set,
    launcher_settings,
)
from watchtrain.trainer import starting
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.framework_patches import add_framework_callbacks
from watchtrain.trainer.hooks.patching import Patches
from watchtrain.trainer.sampling.lineage import trainer_above
from watchtrain.trainer.threads import is_our_thread, start_thread

# A script that has shown no sign of training for this long may be stuck, and gets a run that says where.
PATIENCE_SECONDS = 10.0
_LAUNCHER_MODULES = ("torch.distributed.run", "accelerate.commands.launch", "deepspeed.launcher.runner")
_FRAMEWORKS = ("keras", "ultralytics", "fastai", "deepspeed", "mlflow", "stable_baselines3")
_HOOKED_LIBRARIES = ("torch", "safetensors", "tensorboardX", "wandb", *_FRAMEWORKS)
_CHILD_FAILURES = ("CalledProcessError", "ProcessRaisedException", "ProcessExitedException")

_has_stood_by = False
_tripwires: Patches | None = None  # until a run begins


def stand_by() -> None:
    global _has_stood_by, _tripwires
    if _has_stood_by or launcher_settings() is None or is_set("WATCHTRAIN_DISABLE"):
        return
    _has_stood_by = True
    steps = os.environ.get(TOTAL_STEPS_VARIABLE, "")
    total_steps = int(steps) if steps.isdecimal() else None
    starting.note_launched(starting.Launched(os.environ.get(NAME_VARIABLE), total_steps, _stand_down))
    _tripwires = Patches()
    _tripwires.on_import("torch", "the start of training", _lay_tripwires)
    add_framework_callbacks(_tripwires)
    # Later than this, as in `atexit`, no thread can be started.
    threading._register_atexit(_note_crash)  # type: ignore[attr-defined]
    if _is_command():
        start_thread(_wait_for_hang)


def _stand_down() -> None:
    global _tripwires
    tripwires = _tripwires
    _tripwires = None
    if tripwires:
        tripwires.undo()


def _lay_tripwires(torch: Any) -> None:
    assert _tripwires
    _tripwires.tripwire(torch.optim.Optimizer, "__init__", lambda *_, **__: _begin())
    _tripwires.tripwire(torch.autograd, "_engine_run_backward", _begin_if_backward)
    if _is_command() or trainer_above() is None:
        _tripwires.tripwire(torch.utils.data.DataLoader, "__iter__", lambda *_: _begin())
        if not _is_command() and sys.argv[0] != "-c":
            start_thread(_wait_for_hang)


def _begin_if_backward(*_: Any, accumulate_grad: bool = False, **__: Any) -> bool:
    """`autograd.grad` comes this way too, and is no sign of training."""
    return accumulate_grad and _begin()


def _begin(*, crashed: bool = False) -> bool:
    """Returns whether the tripwires are gone."""
    try:
        session = starting.begin_first()
        if session and is_our_thread():
            session.recorder.follow_thread(threading.main_thread().ident or 0)
        if session and crashed:
            session.end(sys.last_value, exiting=True)
    except Exception as error:
        warn_of_fault(error)
    return _tripwires is None


def _is_command() -> bool:
    return os.environ.get(COMMAND_VARIABLE) == str(os.getpid())


def _is_script() -> bool:
    """As far as can be told of a process that has not begun to train."""
    main = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    if any(name in sys.modules or name == main for name in _LAUNCHER_MODULES):
        return False
    processes = sys.modules.get("multiprocessing.process")
    if processes and processes.parent_process():
        return getattr(processes.current_process()._target, "__name__", "") == "_wrap"  # torch's `spawn`
    return _is_command() or ("torch" in sys.modules and sys.argv[0] != "-c" and trainer_above() is None)


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError, AttributeError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _wait_for_hang() -> None:
    while _tripwires:
        time.sleep(PATIENCE_SECONDS)
        if (
            not _is_importing()
            and threading.main_thread().is_alive()
            and _is_script()
            and not _has_children()
        ):
            _begin()
            return


def _is_importing() -> bool:
    """A library that is half imported cannot be hooked. On a network file system that takes a while."""
    specs = (
        vars(module).get("__spec__")
        for name, module in sys.modules.copy().items()
        if name.startswith(_HOOKED_LIBRARIES) and type(module) is type(sys)
    )
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _note_crash() -> None:
    error = getattr(sys, "last_value", None)
    if error and type(error).__name__ not in _CHILD_FAILURES and not hasattr(sys, "ps1") and _is_script():
        _begin(crashed=True)
