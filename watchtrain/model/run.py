"""A whole run: the records of all its streams, applied in order."""

from dataclasses import dataclass, field

import numpy as np

from watchtrain.model.history import Curve, History
from watchtrain.model.host import Host
from watchtrain.model.profile import Sites
from watchtrain.model.progress import inferred_total
from watchtrain.model.rank import Rank
from watchtrain.model.states import combined_state
from watchtrain.records import tables
from watchtrain.records.decoder import Decoder
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Dropped, Ending, Muted, Notice, Opening, Plan, State, Trainer
from watchtrain.records.registry import Record, is_fact
from watchtrain.records.rows import Rows
from watchtrain.records.stacks import SiteNumber, Stacks
from watchtrain.records.wire import Presence

# Judgements that bound memory. The collector that follows a whole cluster keeps fewer rows of each rank
# beyond the first few.
_MAX_ONSETS = 1000
_MAX_RANKS_IN_FULL = 16
_KEEP_OF_OTHER_RANKS = 128


@dataclass
class _Stream:
    decoder: Decoder = field(default_factory=Decoder)
    host: Host | None = None
    sites: dict[int, int] = field(default_factory=dict)  # the stream's numbers to the run's


class Run:
    """Viewers hold every row. Collectors pass `keep`, which bounds each table (see `Table`)."""

    def __init__(self, keep: int | None = None) -> None:
        self.ranks: dict[int, Rank] = {}
        self.all_hosts: dict[tuple[int, int, str], Host] = {}  # by attempt, node and name
        self.onsets: dict[tuple[float, str], Finding] = {}  # each time a finding fired
        self.revision = 0  # rises whenever anything changes
        self.attempt = 0
        self._keep = keep
        self._streams: dict[str, _Stream] = {}
        self._sites = Sites()

    @property
    def hosts(self) -> list[Host]:
        """Those of the latest attempt."""
        return [self.all_hosts[key] for key in sorted(self.all_hosts) if key[0] == self.attempt]

    @property
    def current_ranks(self) -> list[Rank]:
        """Those of the latest attempt, in order."""
        return [rank for _, rank in sorted(self.ranks.items()) if rank.host.opening.attempt == self.attempt]

    def ranks_on(self, host: Host) -> list[Rank]:
        return [rank for rank in self.current_ranks if rank.host is host]

    @property
    def lead(self) -> Rank | None:
        """The lowest rank, which stands for the run. None until a trainer has been heard of."""
        return self.ranks[min(self.ranks)] if self.ranks else None

    @property
    def opening(self) -> Opening | None:
        return self.hosts[0].opening if self.all_hosts else None

    @property
    def id(self) -> str:
        return self.opening.run_id if self.opening else ""

    @property
    def name(self) -> str:
        plan = self.lead.fact(Plan) if self.lead else None
        return plan.name if plan else self.id

    @property
    def planned_steps(self) -> int | None:
        """As the script or a framework gave it. Only this total may silence or delay a finding."""
        plan = self.lead.fact(Plan) if self.lead else None
        return plan.total_steps if plan else None

    @property
    def total_steps(self) -> int | None:
        return self.planned_steps or (inferred_total(self.lead) if self.lead else None)

    @property
    def step(self) -> int:
        return self.lead.step if self.lead else 0

    @property
    def state(self) -> State:
        return combined_state([rank.state for rank in self.current_ranks])

    @property
    def age_seconds(self) -> float:
        """Since the last news from any host."""
        return min((host.presence.age_seconds for host in self.hosts), default=0.0)

    @property
    def muted(self) -> set[str]:
        """The kinds of finding that the user asked to leave out."""
        return {kind for host in self.hosts for fact in host.facts(Muted) for kind in fact.kinds}

    @property
    def dropped(self) -> int:
        return sum(dropped.steps for rank in self.ranks.values() for dropped in rank.facts(Dropped))

    @property
    def notices(self) -> list[str]:
        """What the user should know about the recording itself."""
        notices = list(
            {notice.text: None for host in self.hosts for notice in host.facts(Notice) if notice.text}
        )
        if any(rank.unstored_outcome for rank in self.current_ranks):
            notices.append(f"what followed step {self.step:,} could not be stored, as when the disk is full")
        if self.dropped:
            notices.append(f"{self.dropped:,} steps were dropped because they could not be stored in time")
        if damaged := sum(stream.decoder.damaged_frames for stream in self._streams.values()):
            notices.append(f"{damaged:,} damaged {'frame was' if damaged == 1 else 'frames were'} skipped")
        return notices

    @property
    def metrics(self) -> list[str]:
        """Every rank's metric names, in the order first logged."""
        return list({name: None for _, rank in sorted(self.ranks.items()) for name in rank.history.metrics})

    def curve(self, metric: str, *, lineage: bool = False) -> Curve:
        """See `History.curve` and `History.lineage`."""
        history = self.history_of(metric)
        return history.lineage(metric) if lineage else history.curve(metric)

    def history_of(self, metric: str) -> History:
        """That of the lowest rank that logged the metric; an empty one if none did."""
        holder = self.lead
        if holder and metric not in holder.history and metric not in tables.STEP_COLUMNS:
            holder = next((rank for _, rank in sorted(self.ranks.items()) if metric in rank.history), None)
        return holder.history if holder else History()

    def feed(self, stream: str, data: bytes) -> None:
        """Take a stream's next bytes. Feed earlier attempts' streams first."""
        state = self._streams.setdefault(stream, _Stream())
        histories: dict[int, list[Rows]] = {}
        for item in state.decoder.feed(data):
            if isinstance(item, Opening):
                state.host = self._open(item)
            elif state.host is None:
                continue
            elif not isinstance(item, Rows):
                self._apply(state, state.host, item)
            elif item.rank is not None and item.table in (tables.STEPS, tables.VALUES):
                state.host.saw(float(item.data[0, -1]))
                item.data[0] += self._rank(item.rank, state.host).clock_shift
                histories.setdefault(item.rank, []).append(item)
            else:
                self._apply_rows(state, state.host, item)
        for number, blocks in histories.items():
            self.ranks[number].history.add(blocks)
        self.revision += 1

    def note_presence(self, presence: Presence) -> None:
        """A host's streams follow one another, so the one whose name sorts last speaks for it."""
        stream = self._streams.get(presence.stream)
        if stream and stream.host and presence.stream >= stream.host.presence.stream:
            self.revision += presence.status != stream.host.presence.status
            stream.host.presence = presence

    def _open(self, opening: Opening) -> Host:
        key = opening.attempt, opening.node, opening.host
        if key not in self.all_hosts:
            self.all_hosts[key] = Host(opening, self._keep)
            self.attempt = max(key[0] for key in self.all_hosts)
        return self.all_hosts[key]

    def _rank(self, number: int, host: Host) -> Rank:
        if number not in self.ranks:
            keep = self._keep
            if keep and len(self.ranks) >= _MAX_RANKS_IN_FULL:
                keep = min(keep, _KEEP_OF_OTHER_RANKS)
            self.ranks[number] = Rank(number, host, self._sites, keep)
        return self.ranks[number]

    def _apply(self, stream: _Stream, host: Host, item: Record) -> None:
        if isinstance(item, Finding):
            host.findings[item.kind, item.subject] = item
            if item.time is not None:
                self.onsets[item.time, item.kind] = item
                if len(self.onsets) > _MAX_ONSETS:
                    del self.onsets[next(iter(self.onsets))]
        elif isinstance(item, Stacks):
            host.stacks[item.reason] = item
        elif isinstance(item, SiteNumber):
            stream.sites[item.subject] = self._sites.number(item.site)
        elif is_fact(item):
            number = getattr(item, "rank", None)
            rank = None if number is None else self._rank(number, host)
            if rank is None:
                host.add_fact(item)
            elif host.opening.attempt >= rank.host.opening.attempt:
                if isinstance(item, Trainer):
                    rank.begin_attempt(item, host)
                rank.add_fact(item)
            if isinstance(item, Ending):
                host.saw(item.time)

    def _apply_rows(self, stream: _Stream, host: Host, rows: Rows) -> None:
        host.saw(float(rows.data[0, -1]))
        if rows.rank is None:
            host.add_rows(rows)
        elif rows.table == tables.PROFILE:
            numbers, index = np.unique(rows.data[1], return_inverse=True)
            rows.data[1] = np.array([stream.sites.get(number, -1) for number in numbers.tolist()])[index]
            self._rank(rows.rank, host).profile.extend(rows.data[:3, rows.data[1] >= 0])
        else:
            self._rank(rows.rank, host).add_rows(rows)
