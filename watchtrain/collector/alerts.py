"""Tells people who are not watching. No call may wait."""

import os

from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.model.words import printable
from watchtrain.records.findings import Finding
from watchtrain.records.wire import Options


class Alerts:
    def __init__(self) -> None:
        self.options = Options()

    def announce(self, run: Run, host: Host, changes: list[Finding]) -> None:
        """Called each second with this collector's findings that fired, changed or cleared."""

    def notice(self, text: str) -> None:
        """Trouble with watchtrain itself; said even when quiet."""
        os.write(2, f"watchtrain: {printable(text)}\n".encode())

    def conclude(self, run: Run, host: Host, leads: bool) -> None:
        """This host's trainers have ended. Called again if an exit status changes the verdict."""

    def flush(self, seconds: float) -> None:
        """Wait that long at most for what is queued for standard error."""

    def close(self) -> None:
        """The collector is about to exit, and no trainer waits for it."""
