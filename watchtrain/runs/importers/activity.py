"""Whether a log is still being written. Few logs say when training ends, so silence has to tell."""

import contextlib
import glob
import os
import stat
import time

from watchtrain.runs.importers.search import modified_time

# The limits are judgements. A log has ended once it is silent for a few of its longest gaps, within these.
MIN_SILENCE_SECONDS = 15.0
_MAX_SILENCE_SECONDS = 6 * 3600.0
_GAPS_OF_SILENCE = 3.0
# Written once, as training starts: Lightning, ultralytics, detectron2.
_SETTINGS_FILES = ("hparams.yaml", "args.yaml", "config.yaml")
# At first sight its gaps are unknown, so it may be silent for this share of the time that it has trained.
_SHARE_OF_LIFETIME = 0.1
# Searching /proc for a writer is slow, so it is done only this often.
_WRITER_CHECK_SECONDS = 5.0


class Activity:
    def __init__(self) -> None:
        self._modified: float | None = None
        self._changed = 0.0
        self._longest_gap_seconds = 0.0
        self._writer_seen = 0.0
        self._writer_checked = 0.0

    @property
    def age_seconds(self) -> float:
        return max(time.time() - self._changed, 0.0)

    def note(self, path: str, modified: float, last_entry: float | None) -> None:
        """At first sight, the time of the last entry counts if it is older: the file may be a fresh copy."""
        now = time.time()
        if self._modified is None:
            self._changed = min(modified, now, last_entry or now)
            lifetime = modified - min(
                filter(None, map(modified_time, _earlier_files(path))), default=modified
            )
            self._longest_gap_seconds = lifetime * _SHARE_OF_LIFETIME / _GAPS_OF_SILENCE
        elif modified != self._modified:
            self._longest_gap_seconds = max(self._longest_gap_seconds, modified - self._modified)
            self._changed = now
        self._modified = modified

    def is_live(self, paths: list[str], logged_gap_seconds: float) -> bool:
        gap = max(self._longest_gap_seconds, logged_gap_seconds)
        if self.age_seconds < min(max(_GAPS_OF_SILENCE * gap, MIN_SILENCE_SECONDS), _MAX_SILENCE_SECONDS):
            return True
        now = time.time()
        still_open = self._writer_seen == self._writer_checked
        if still_open and now - self._writer_checked >= _WRITER_CHECK_SECONDS:
            self._writer_checked = now
            self._writer_seen = now if _has_writer(paths) else 0.0
        return self._writer_seen == self._writer_checked


def _earlier_files(path: str) -> list[str]:
    """Those whose age shows how long training has gone on."""
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.basename(folder).startswith("checkpoint-"):
        return glob.glob(os.path.join(glob.escape(os.path.dirname(folder)), "checkpoint-*"))
    return [os.path.join(folder, name) for name in _SETTINGS_FILES]


def _has_writer(paths: list[str]) -> bool:
    """Whether one of the user's processes on this machine has a file open for writing. Linux only."""
    wanted = set(map(os.path.realpath, paths))
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            # The link's own permissions are those with which the file was opened.
            if os.readlink(link) in wanted and os.lstat(link).st_mode & stat.S_IWUSR:
                return True
    return False
