"""Clears the socket folder of what jobs that were killed whole, collector and all, have left in it."""

import contextlib
import os
import time

import psutil

from watchtrain.common import paths
from watchtrain.common.launch_info import START_COUNTER_PREFIX
from watchtrain.runs import liveness
from watchtrain.runs.summary import read_summary

# A younger socket may be a successor's, which has yet to announce itself.
_MIN_AGE_SECONDS = 600.0


def sweep() -> None:
    folder = paths.socket_folder()
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):  # another collector has swept it
            if name.startswith(START_COUNTER_PREFIX) and not psutil.pid_exists(int(name.split("-")[1])):
                os.unlink(path)
            elif name.endswith(paths.SUMMARY_SUFFIX) and _is_abandoned(path):
                os.unlink(path)
                os.unlink(path.removesuffix(paths.SUMMARY_SUFFIX))


def _is_abandoned(announcement: str) -> bool:
    bound = os.stat(announcement.removesuffix(paths.SUMMARY_SUFFIX)).st_mtime
    summary = read_summary(announcement) if time.time() - bound > _MIN_AGE_SECONDS else None
    if summary is None or summary.machine != liveness.this_machine():
        return False
    return not any(liveness.is_alive(pid, started) for pid, started in summary.processes)
