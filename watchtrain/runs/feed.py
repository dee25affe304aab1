"""The one shape in which every source delivers a run, and the errors of finding and reading one."""

from collections.abc import Iterator
from typing import Protocol

from watchtrain.records.wire import Chunk, Presence


class RunError(Exception):
    """A run cannot be found or read. The message is for the user."""


class NoRunYet(RunError):
    """Nothing matches, though something may once a job starts."""


class Feed(Protocol):
    error: str | None  # such as a dropped link; shown for as long as it lasts

    def read(self) -> Iterator[Chunk | Presence]:
        """All that is new, with no gap or repeat; the first call gives the whole history.

        It waits for nothing but the first call's history. A caller may take the items at its leisure,
        but must use up one call's before making the next. Raises RunError.
        """

    def request_stacks(self) -> None:
        """Ask the run's collectors for stacks, which arrive in its streams. Raises RunError."""

    def read_output(self, path: str) -> str:
        """The end of a file that the job's output goes to. Raises RunError."""

    def close(self) -> None: ...
