"""Finds this trainer's collector, or starts it. Whoever binds the socket starts the collector."""

import contextlib
import fcntl
import json
import os
import socket
import sys
from typing import NamedTuple

from watchtrain.common import paths, run_environment
from watchtrain.records.launch import ERRORS_DESCRIPTOR, LISTENER_DESCRIPTOR, USERS_VARIABLES, Launch
from watchtrain.trainer.transport import orphans

_COMMAND = f'cd /; command exec {ERRORS_DESCRIPTOR}>&2; exec "$@" 2>/dev/null'


class Python(NamedTuple):
    executable: str
    variables: dict[str, str]  # all its PYTHON* variables


def pythons() -> list[Python]:
    """Those that may be able to run the collector, the likeliest first."""
    users = run_environment.users_environment()
    search = os.pathsep.join(run_environment.absolute_search_path(users))
    own = _python(sys.executable, _python_variables(users) | {"PYTHONPATH": search})
    settings = run_environment.launcher_settings()
    if settings is None or not os.access(settings.python, os.X_OK):
        return [own]
    launchers = _python(settings.python, settings.python_variables)
    # A trainer with a watchtrain of its own needs the collector of that version.
    return [launchers, own] if settings.package_folder == run_environment.PACKAGE_FOLDER else [own, launchers]


def socket_path(launch: Launch, runs: str) -> str:
    return os.path.join(paths.socket_folder(), paths.socket_prefix(runs) + launch.collector_key)


def connect(path: str, launch: Launch, runs: str, python: Python) -> socket.socket:
    """Never waits. Raises BlockingIOError if it should be tried again soon, else OSError."""
    paths.make_private_folder(os.path.dirname(path))
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        try:
            connection.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            # Under the lock, a socket that refuses is stale, not one that another rank is setting up.
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if connection.connect_ex(path):
                _start_collector(python, [path, runs, json.dumps(launch)], connection, folder)
    except OSError:
        connection.close()
        raise
    finally:
        os.close(folder)
    return connection


def _start_collector(python: Python, arguments: list[str], connection: socket.socket, lock: int) -> None:
    path = arguments[0]
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
        connection.connect(path)
        fcntl.flock(lock, fcntl.LOCK_UN)
        _spawn(python, arguments, listener)


def _spawn(python: Python, arguments: list[str], listener: socket.socket) -> None:
    stays_child = orphans.adopts_orphans()
    # Otherwise the shell forks and ends, so that the collector is no child for the script to wait on.
    command = _COMMAND if stays_child else f"{_COMMAND} &"
    shell = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command, "sh", python.executable, "-m", "watchtrain.collector", *arguments],
        _collector_environment(python),
        file_actions=[
            (os.POSIX_SPAWN_DUP2, listener.fileno(), LISTENER_DESCRIPTOR),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        ],
        setpgroup=0,
        setsigmask=(),
    )
    if stays_child:
        orphans.hide_child(shell)
    else:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(shell, 0)


def _collector_environment(python: Python) -> dict[str, str]:
    users = run_environment.users_environment()
    set_aside = _python_variables(users)
    kept = {name: value for name, value in users.items() if name not in set_aside}
    return kept | python.variables | {USERS_VARIABLES: json.dumps(set_aside)}


def _python(executable: str, variables: dict[str, str]) -> Python:
    """One that finds this package, also if it is not installed."""
    beside_package = os.path.dirname(run_environment.PACKAGE_FOLDER)
    # A folder of installed packages may be another Python's, whose NumPy would not load.
    is_installed = beside_package.endswith("-packages")
    search = ["" if is_installed else beside_package, variables["PYTHONPATH"]]
    return Python(executable, variables | {"PYTHONPATH": os.pathsep.join(filter(None, search))})


def _python_variables(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}
