"""Keeps a bounded state of the run from the collector's own stream, and runs the rules on it."""

import time

from msgspec.structs import replace

from watchtrain.collector.peer_nodes import PeerNodes
from watchtrain.common.redaction import mask_text
from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.model.states import combined_state
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Opening, Signalled, Stopped
from watchtrain.records.wire import Chunk
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.crash import crash_finding
from watchtrain.rules.engine import Engine
from watchtrain.runs.follower import summarize
from watchtrain.runs.summary import Headline, Summary

# Of each table. It keeps the collector's memory the same however long the run lasts.
KEPT_ROWS = 2048
# One block of a trainer's ring, which is small beside the collector's memory.
_MAX_PENDING_BYTES = 2**20
# A restarted collector waits for its earlier streams, so that it does not raise their findings anew.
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
        """Chunks are collected and applied together, since many rows cost little more than one."""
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
        # The stream of this node's earlier collector marks the host as gone, though this one is alive.
        self.host.presence = self.host.presence._replace(status="alive")
        if not self._resumed:
            self._resumed = True
            self.engine.adopt(self.host.findings.values(), self.host.now)

    def evaluate(self, now: float, *, final: bool = False) -> list[Finding]:
        self.catch_up()
        return self.engine.judge(self.run, self.host, now, leads=self._peer_nodes.leads, final=final)

    def summary(self) -> Summary:
        """Of this host."""
        is_being_ended = bool(self.host.fact(Signalled) or self.host.fact(Stopped))
        return replace(
            summarize(self.run),
            state=combined_state([rank.state for rank in self.ranks]),
            host=self.host.name,
            signalled=is_being_ended,
            if_killed=self._death_if_killed() if is_being_ended else None,
        )

    def _death_if_killed(self) -> Headline | None:
        """What a reader of the stream would conclude if it ended here."""
        presence = self.host.presence
        self.host.presence = presence._replace(status="gone")
        death = crash_finding(self.run)
        self.host.presence = presence
        return Headline(death.kind, death.severity, mask_text(death.message)) if death else None

    def _read_peer_nodes(self) -> None:
        for item in self._peer_nodes.take():
            if isinstance(item, Chunk):
                self.run.feed(item.stream, item.data)
            else:
                self.run.note_presence(item)
