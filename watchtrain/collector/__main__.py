"""Started by a trainer, with the listening socket as descriptor 3."""

import contextlib
import json
import os
import signal
import socket
import sys


def main() -> None:
    # Schedulers signal every process of a job. The collector must stay to record how the trainers end.
    for number in (
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGUSR1,
        signal.SIGUSR2,
        signal.SIGXCPU,
        signal.SIGXFSZ,
    ):
        signal.signal(number, lambda *_: None)
    terminations: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: terminations.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        os.setsid()
    os.umask(0o077)

    from watchtrain.collector.collector import Collector
    from watchtrain.records.launch import Launch
    from watchtrain.trainer.spawning import LISTENER_DESCRIPTOR

    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > LISTENER_DESCRIPTOR:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    path, runs, launch = sys.argv[1:]
    listener = socket.socket(fileno=LISTENER_DESCRIPTOR)
    listener.set_inheritable(False)
    Collector(listener, path, runs, Launch(*json.loads(launch)), terminations).serve()
    os._exit(0)  # without waiting for a thread that hangs on a disk or a driver


main()
