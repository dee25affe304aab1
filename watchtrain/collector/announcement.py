"""The summary beside the collector's socket, by which viewers find a run even if its disk takes nothing."""

import contextlib
import os
import time

import psutil

from watchtrain.common import paths
from watchtrain.common.launch_info import START_COUNTER_PREFIX
from watchtrain.runs import liveness
from watchtrain.runs.summary import Summary, read_summary, write_summary

# A younger socket may be a successor's, which has yet to announce itself.
_MIN_AGE_SECONDS = 600.0


class Announcement:
    def __init__(self, socket_path: str) -> None:
        self._path = socket_path + paths.SUMMARY_SUFFIX
        self._announced: object = None
        self._is_withdrawn = False

    def update(self, summary: Summary, *, disk_fails: bool) -> bool:
        """Returns whether there was news. Viewers take the step from the run's folder while that works."""
        news = (summary.stream, summary.processes, summary.if_killed, summary.step if disk_fails else None)
        if summary.state == "running" and (news != self._announced or not os.path.exists(self._path)):
            with contextlib.suppress(OSError):
                write_summary(self._path, summary)
                self._announced = news
                return True
        return False

    def withdraw(self) -> None:
        """Only once, since the path may then come to belong to another collector."""
        if not self._is_withdrawn:
            self._is_withdrawn = True
            with contextlib.suppress(OSError):
                os.unlink(self._path)


def remove_stale_files() -> None:
    """Clears the socket folder of what jobs have left in it that were killed with their collector."""
    folder = paths.socket_folder()
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):  # another collector has removed it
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
    return not liveness.has_live_process(summary)
