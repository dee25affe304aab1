"""The thresholds that users may set. A rule's other constants stand at the top of its module.

The defaults are judgements of when a user would want to be told.
"""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Thresholds:
    stall_seconds: float = 10.0  # the least time without progress, for a loop whose pace is known
    phase_stall_seconds: float = 45.0  # the same for start-up, checkpoints and other phases without a pace
    stall_stop_seconds: float = 600.0  # from a stall's warning until `stop_on` acts; critical at half of it
    stop_seconds: float = 30.0  # for how long any other kind must stay critical before `stop_on` acts
    oom_horizon_seconds: float = 6 * 3600.0  # how far ahead a forecast warns
    headroom_share: float = 0.05  # of the memory limit, left free at the peak
    low_gpu_utilization: float = 0.5
    input_bound_share: float = 0.35  # of training time spent waiting for batches
    slowdown_ratio: float = 1.5  # of the step time now to the step time before
    pauses_share: float = 0.25  # of wall time
    straggler_ratio: float = 1.3  # of a rank's own work to the other ranks'
    divergence_ratio: float = 2.0  # of the loss now to its best level
    overfitting_rise: float = 0.1  # of the validation loss over its best level


def thresholds_from(settings: Mapping[str, float]) -> Thresholds:
    """Raises ValueError, naming the setting at fault."""
    names = [field.name for field in dataclasses.fields(Thresholds)]
    for name, value in settings.items():
        if name not in names:
            raise ValueError(f"there is no threshold {name!r}; there are {', '.join(names)}")
        if not value > 0:
            raise ValueError(f"the threshold {name} must be above zero, not {value}")
    return Thresholds(**settings)
