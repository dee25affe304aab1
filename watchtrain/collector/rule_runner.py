"""Keeps a bounded state of the run from the collector's own stream, and runs the rules on it."""

import time

from watchtrain.collector.peer_nodes import PeerNodes
from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Opening
from watchtrain.records.wire import Chunk
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.engine import Engine

KEPT_ROWS = 2048
_MAX_PENDING_BYTES = 2**20
_HISTORY_WAIT_SECONDS = 2.0


class RuleRunner:
    def __init__(self, opening: Opening, peer_nodes: PeerNodes) -> None:
        self.run = Run(keep=KEPT_ROWS)
        self.engine = Engine(all_rules())
        self._opening = opening
        self._peer_nodes = peer_nodes
        self._pending: list[Chunk] = []
        self._pending_bytes = 0
        self._resumed = False

    @property
    def host(self) -> Host:
        return self.run.all_hosts[self._opening.attempt, self._opening.node, self._opening.host]

    @property
    def ranks(self) -> list[Rank]:
        return self.run.ranks_on(self.host)

    def note(self, chunk: Chunk) -> None:
        """Put off for as long as memory allows: applying rows costs much the same for few as for many."""
        self._pending.append(chunk)
        self._pending_bytes += len(chunk.data)
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self.catch_up()

    def catch_up(self) -> None:
        deadline = time.monotonic() + _HISTORY_WAIT_SECONDS
        while (
            not self._resumed and not self._peer_nodes.history_read.wait(0.01) and time.monotonic() < deadline
        ):
            self._read_peer_nodes()
        self._read_peer_nodes()
        pending = self._pending
        self._pending = []
        self._pending_bytes = 0
        for stream in dict.fromkeys(chunk.stream for chunk in pending):
            self.run.feed(stream, b"".join(chunk.data for chunk in pending if chunk.stream == stream))
        # An earlier collector of this node is gone, and must not speak for this one.
        self.host.presence = self.host.presence._replace(status="alive")
        if not self._resumed:
            self._resumed = True
            self.engine.adopt(self.host.findings.values(), self.host.now)

    def evaluate(self, now: float, *, final: bool = False) -> list[Finding]:
        self.catch_up()
        return self.engine.judge(self.run, self.host, now, leads=self._peer_nodes.leads, final=final)

    def _read_peer_nodes(self) -> None:
        for item in self._peer_nodes.take():
            if isinstance(item, Chunk):
                self.run.feed(item.stream, item.data)
            else:
                self.run.note_presence(item)
