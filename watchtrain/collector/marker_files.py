"""Small files in a run's folder by which its nodes agree on who says a thing, and on stopping.

Every call here touches the shared file system, and may hang.
"""

import contextlib
import itertools
import os

import msgspec

from watchtrain.records.lifecycle import Stopped
from watchtrain.runs.liveness import FolderClock, modified_time

# Callers wait this long for the file system, and then go on without its answer.
MARKER_WAIT_SECONDS = 1.0


def create_exclusively(path: str, data: bytes = b"") -> bool:
    """Atomic, also on NFS. False if the file is there already."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return False
    with open(descriptor, "wb") as file:
        file.write(data)
    return True


class MarkerFiles:
    def __init__(self, folder: str, attempt: int) -> None:
        self._folder = folder
        self._stem = os.path.join(folder, f"{attempt:04}")
        self._clock = FolderClock(os.path.dirname(folder))

    def is_first_to_say(self, topic: str, quiet_seconds: float) -> bool:
        """False if any node has said it within that time. Raises OSError."""
        paths = (f"{self._stem}-{topic}-{count}.said" for count in itertools.count())
        while not create_exclusively(path := next(paths)):
            if self._clock.now() - (modified_time(path) or 0.0) < quiet_seconds:
                return False
        return True

    def order_stop(self, stopped: Stopped) -> None:
        with contextlib.suppress(OSError):
            create_exclusively(f"{self._stem}.stop", msgspec.json.encode(stopped))

    def stop_order_age_seconds(self) -> float:
        modified = modified_time(f"{self._stem}.stop")
        return 0.0 if modified is None else self._clock.now() - modified

    def stop_order(self) -> Stopped | None:
        try:
            os.close(os.open(self._folder, os.O_RDONLY))  # makes NFS forget that the file was missing
            with open(f"{self._stem}.stop", "rb") as file:
                return msgspec.json.decode(file.read(2**16), type=Stopped)
        except (OSError, msgspec.DecodeError):
            return None
