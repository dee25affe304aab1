from watchtrain.model.rank import Rank
from watchtrain.rules.thresholds import Thresholds


def suspense(rank: Rank, thresholds: Thresholds) -> float:
    return rank.pulse.idle_seconds / thresholds.stall_seconds if rank.pulse else 0.0
