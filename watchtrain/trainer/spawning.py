"""Finds this trainer's collector, or starts it. Whoever binds the socket starts the collector."""

import contextlib
import fcntl
import json
import os
import socket
import sys

from watchtrain.common import paths
from watchtrain.records.launch import Launch

LISTENER_DESCRIPTOR = 3


def socket_path(launch: Launch, runs: str) -> str:
    return os.path.join(paths.socket_folder(), paths.socket_prefix(runs) + launch.seat)


def connect(path: str, launch: Launch, runs: str) -> socket.socket:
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
                _start_collector(path, launch, runs, connection, folder)
    except OSError:
        connection.close()
        raise
    finally:
        os.close(folder)
    return connection


def _start_collector(path: str, launch: Launch, runs: str, connection: socket.socket, lock: int) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
        connection.connect(path)
        fcntl.flock(lock, fcntl.LOCK_UN)
        # The shell forks and ends, so that the collector is no child for the script to wait on.
        shell = os.posix_spawn(
            "/bin/sh",
            [
                "sh",
                "-c",
                'cd /; "$@" &',
                "sh",
                sys.executable,
                "-m",
                "watchtrain.collector",
                path,
                runs,
                json.dumps(launch),
            ],
            _collector_environment(),
            file_actions=[
                (os.POSIX_SPAWN_DUP2, listener.fileno(), LISTENER_DESCRIPTOR),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ],
            setpgroup=0,
            setsigmask=(),
        )
    with contextlib.suppress(ChildProcessError):
        os.waitpid(shell, 0)


def _collector_environment() -> dict[str, str]:
    search = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    beside_package = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
    if not beside_package.endswith("-packages"):
        search.append(beside_package)
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(search),
        "WATCHTRAIN_DISABLE": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
