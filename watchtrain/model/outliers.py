"""The order in which ranks are listed: those most worth a look come first."""

import statistics
from collections import Counter
from collections.abc import Hashable

from watchtrain.model import timing
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run

# Judgements. They only order a list, and raise no finding.
_LAGGING_IDLE_SECONDS = 3.0
_SLOW_WAIT_RATIO = 1.5
_MIN_WAIT_SECONDS = 0.001


def _position(rank: Rank) -> Hashable:
    """Ranks that wait for one another share this."""
    heartbeat = rank.heartbeat
    if rank.state != "running" or heartbeat is None:
        return rank.state
    return rank.step, heartbeat.phase, heartbeat.fetching


def ranks_by_oddness(run: Run) -> list[Rank]:
    """First those that are dead, blamed by a finding or stuck apart from the rest, then by their own work."""
    ranks = run.current_ranks
    blamed = {finding.rank for host in run.hosts for finding in host.findings.values() if finding.active}
    states = Counter(rank.state for rank in ranks)
    stuck = {rank.number: _position(rank) for rank in ranks if _is_idle(rank)}
    company = Counter(stuck.values())
    waits = {rank.number: ((pace := timing.recent_pace(rank)) and pace.wait_seconds) or 0.0 for rank in ranks}
    usual_wait = statistics.median(waits.values()) if waits else 0.0

    def usualness(rank: Rank) -> tuple[float, ...]:
        alike = company[stuck[rank.number]] if rank.number in stuck else len(ranks)
        slow = waits[rank.number] > _SLOW_WAIT_RATIO * usual_wait + _MIN_WAIT_SECONDS
        return states[rank.state], rank.number not in blamed, alike, -waits[rank.number] * slow, rank.number

    return sorted(ranks, key=usualness)


def _is_idle(rank: Rank) -> bool:
    heartbeat = rank.heartbeat
    return heartbeat is not None and heartbeat.idle_seconds > _LAGGING_IDLE_SECONDS
