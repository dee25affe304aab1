"""Under `watchtrain run`, every Python process waits here until it shows that it is a trainer.

Building an optimizer, a backward pass and a framework's `fit` show it. Reading a DataLoader, crashing
and taking long do so only in the script itself: not in a launcher, nor in a child of a trainer.
"""

import contextlib
import functools
import os
import sys
import threading
import time
from typing import Any

from watchtrain.common.run_environment import (
    BELOW_TRAINER_VARIABLE,
    COMMAND_VARIABLE,
    NAME_VARIABLE,
    TOTAL_STEPS_VARIABLE,
    launcher_settings,
)
from watchtrain.trainer.faults import warn_of_fault
from watchtrain.trainer.hooks.patches import Function, Patches
from watchtrain.trainer.options import is_set
from watchtrain.trainer.threads import is_our_thread, start_thread

PATIENCE_SECONDS = 10.0
_LAUNCHER_MODULES = ("torch.distributed.run", "accelerate.commands.launch", "deepspeed.launcher.runner")
_HOOKED_LIBRARIES = ("torch", "safetensors", "tensorboardX", "wandb")
_CHILD_FAILURES = ("CalledProcessError", "ProcessRaisedException", "ProcessExitedException")
_FRAMEWORKS = (
    ("lightning.pytorch.trainer.trainer", "fit", "watchtrain.lightning"),
    ("pytorch_lightning.trainer.trainer", "fit", "watchtrain.lightning"),
    ("transformers.trainer", "train", "watchtrain.transformers"),
)

_standing_by = False
_tripwires: Patches | None = None
starting = threading.RLock()  # the script and the timer may start the run at the same moment


def is_launched() -> bool:
    return _standing_by


def stand_by() -> None:
    global _standing_by, _tripwires
    if _standing_by or launcher_settings() is None or is_set("WATCHTRAIN_DISABLE"):
        return
    _standing_by, _tripwires = True, Patches()
    _tripwires.on_import("torch", "training", _lay_tripwires)
    add_framework_callbacks(_tripwires)
    if BELOW_TRAINER_VARIABLE not in os.environ:
        # Later than this, as in `atexit`, no thread can be started.
        threading._register_atexit(_note_crash)  # type: ignore[attr-defined]
        os.register_at_fork(after_in_child=_renew_lock)
        if _is_command():
            _start_timer()


def plan(name: str | None, total_steps: Any) -> tuple[str | None, Any]:
    """What the script says comes before what `watchtrain run` was told."""
    told_steps = os.environ.get(TOTAL_STEPS_VARIABLE, "")
    if total_steps is None and told_steps.isdecimal():
        total_steps = int(told_steps)
    return os.environ.get(NAME_VARIABLE) if name is None else name, total_steps


def stand_down() -> None:
    """A run has begun."""
    global _tripwires
    if _tripwires:
        tripwires, _tripwires = _tripwires, None
        tripwires.undo()
        os.environ[BELOW_TRAINER_VARIABLE] = "1"


def add_framework_callbacks(patches: Patches) -> None:
    for module, method, ours in _FRAMEWORKS:
        add = functools.partial(_add_callback, ours)

        def patch(loaded: Any, method: str = method, add: Function = add) -> None:
            patches.around(loaded.Trainer, method, add)

        patches.on_import(module, "the Trainer", patch)


def _add_callback(ours: str, trainer: Any, /, *_: Any, **__: Any) -> None:
    __import__(ours, fromlist=["add_to"]).add_to(trainer)


def _lay_tripwires(torch: Any) -> None:
    assert _tripwires
    places = [(torch.optim.Optimizer, "__init__"), (torch.autograd, "backward")]
    if BELOW_TRAINER_VARIABLE not in os.environ:
        places.append((torch.utils.data.DataLoader, "__iter__"))
        if not _is_command() and sys.argv[0] != "-c":
            _start_timer()
    for owner, name in places:
        _tripwires.instead(owner, name, functools.partial(_trip, owner, name))


def _trip(owner: Any, name: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Start the run, and make the call again so that the hooks see it."""
    ours = getattr(getattr(owner, name), "__wrapped__", None) is original
    return (getattr(owner, name) if _begin() and ours else original)(*args, **kwargs)


def _begin(*, crashed: bool = False) -> bool:
    """Returns whether the tripwires are gone."""
    try:
        from watchtrain.trainer import watch

        with starting:
            session = watch.begin(auto=True) if _tripwires else None
        if session and is_our_thread():
            session.recorder.thread = threading.main_thread().ident or 0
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
    return _is_command() or ("torch" in sys.modules and sys.argv[0] != "-c")


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError, AttributeError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _start_timer() -> None:
    start_thread(_wait_for_hang)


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


def _renew_lock() -> None:
    global starting
    starting = threading.RLock()
