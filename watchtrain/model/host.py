"""One collector's machine, in one attempt of the run."""

import math

from watchtrain.model.store import Store
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Opening
from watchtrain.records.stacks import Stacks
from watchtrain.records.wire import Presence


class Host(Store):
    def __init__(self, opening: Opening, keep: int | None) -> None:
        super().__init__(keep)
        self.opening = opening
        # The latest time in its stream. Hosts' clocks may differ: never compare times between them.
        self.now = opening.time
        self.presence = Presence("", "alive", 0.0)
        self.findings: dict[tuple[str, str], Finding] = {}  # the latest of each kind and subject
        self.stacks: dict[str, Stacks] = {}  # the latest taken for each reason

    @property
    def name(self) -> str:
        return self.opening.host

    @property
    def is_log(self) -> bool:
        """It stands for another tool's log, which has no hardware readings, stacks or phases."""
        return self.opening.origin != "watchtrain"

    def saw(self, time: float) -> None:
        if math.isfinite(time):
            self.now = max(self.now, time)
