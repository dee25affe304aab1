"""The variables by which `watchtrain run` reaches every Python below it, on this host or another.

DeepSpeed gives other hosts only variables with a few prefixes, of which PYTHON is one. It puts them on ssh
command lines and prints them. So one such variable repeats the options, but for those that may hold a
secret. Ranks on the launcher's own host read these from its environment, and others go without.
"""

import json
import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from watchtrain.common import paths
from watchtrain.common.procfs import Process

SETTINGS_VARIABLE = "PYTHON_WATCHTRAIN"
# The process id that the command has, and the run's name and length.
COMMAND_VARIABLE = "WATCHTRAIN_RUN_PID"
NAME_VARIABLE = "WATCHTRAIN_NAME"
TOTAL_STEPS_VARIABLE = "WATCHTRAIN_TOTAL_STEPS"
_COMMAND_ELSEWHERE = "0"  # stands for its id in a process that ssh started, which is not below it
_MARKS = (SETTINGS_VARIABLE, COMMAND_VARIABLE)
_OPTIONS = (
    NAME_VARIABLE,
    TOTAL_STEPS_VARIABLE,
    "WATCHTRAIN_QUIET",
    "WATCHTRAIN_MUTE",
    "WATCHTRAIN_THRESHOLDS",
    "WATCHTRAIN_STOP_ON",
    "WATCHTRAIN_DEBUG",
    "WATCHTRAIN_DISABLE",
)
_SECRET_OPTIONS = ("WATCHTRAIN_ON_FINDING", "WATCHTRAIN_NOTIFY")

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_BOOT_FOLDER = os.path.join("trainer", "boot")


class LauncherSettings(NamedTuple):
    python: str  # the launcher's own, which has the collector's dependencies
    python_variables: dict[str, str]  # what it needs to find them
    package_folder: str
    added: list[str]  # the variables that only its command line has set
    options: dict[str, str]
    secret_names: list[str]  # the options that were given and do not travel
    pid: int  # of the command
    process_key: str


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def command_environment(given: Mapping[str, str]) -> dict[str, str]:
    """For the command of `watchtrain run`. `given` holds the options from its command line."""
    outer = launcher_settings()
    environment = {**os.environ, **given, COMMAND_VARIABLE: str(os.getpid())}
    search = [os.path.join(PACKAGE_FOLDER, _BOOT_FOLDER), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    options = {name: environment[name] for name in _OPTIONS if name in environment}
    if environment.get("WATCHTRAIN_DIR") or environment.get("XDG_STATE_HOME"):
        options["WATCHTRAIN_DIR"] = paths.runs_folder()
    settings = LauncherSettings(
        sys.executable,
        _own_python_variables(),
        PACKAGE_FOLDER,
        [*(given.keys() - os.environ.keys()), *(outer.added if outer else ())],
        options,
        [name for name in _SECRET_OPTIONS if environment.get(name)],
        os.getpid(),
        Process(os.getpid()).key,
    )
    # In hexadecimal, which passes through every launcher's shell quoting and comma-separated lists.
    return environment | {SETTINGS_VARIABLE: json.dumps(settings).encode().hex()}


def launcher_settings() -> LauncherSettings | None:
    """None unless this process is below `watchtrain run`. Puts back variables that were lost on the way."""
    try:
        settings = LauncherSettings(*json.loads(bytes.fromhex(os.environ[SETTINGS_VARIABLE])))
    except (KeyError, ValueError, TypeError):
        return None
    if COMMAND_VARIABLE not in os.environ:
        os.environ[COMMAND_VARIABLE] = _COMMAND_ELSEWHERE
        _put_back(settings.options)
        command = Process(settings.pid)
        if command.key == settings.process_key:
            _put_back({name: value for name in settings.secret_names if (value := command.given_value(name))})
    return settings


def lacks_secret_options() -> bool:
    """Whether `watchtrain run` was given an option that could not follow the job to this host."""
    settings = launcher_settings()
    if settings is None or os.environ[COMMAND_VARIABLE] != _COMMAND_ELSEWHERE:
        return False
    return any(name not in os.environ for name in settings.secret_names)


def users_environment() -> dict[str, str]:
    """This process's environment, without what `watchtrain run` has added to it."""
    settings = launcher_settings()
    ours = (*_MARKS, *(settings.added if settings else ()))
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    if settings and "PYTHONPATH" in environment:
        boot = os.path.join(settings.package_folder, _BOOT_FOLDER)
        search = [entry for entry in environment.pop("PYTHONPATH").split(os.pathsep) if entry != boot]
        if search:
            environment["PYTHONPATH"] = os.pathsep.join(search)
    return environment


def absolute_search_path(environment: Mapping[str, str]) -> list[str]:
    return [os.path.abspath(entry) for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _put_back(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def _own_python_variables() -> dict[str, str]:
    """PYTHONPATH goes last, since it is usually meant for the job's Python and not for this one."""
    given = absolute_search_path(os.environ)
    standard = [entry for entry in sys.path[1:] if entry not in given]  # the first is the script's folder
    variables = {"PYTHONPATH": os.pathsep.join(standard + given)}
    if "PYTHONHOME" in os.environ and not sys.flags.ignore_environment:
        variables["PYTHONHOME"] = os.environ["PYTHONHOME"]
    return variables
