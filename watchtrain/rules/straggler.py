"""`straggler`: one rank holds up the others.

Ranks in lockstep all have the same step time, so what is compared is each rank's own work: its time
less what may be waiting for other ranks. That is measured in several ways, the surest first. Each
window is on its own host's clock.
"""

import enum
import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.stacks import Frame, Site
from watchtrain.rules.rule import Context, Rule

# The limits are judgements, unless a comment gives their source.
# The window is short enough to notice a recovery, and grows for slow steps until it holds several.
_WINDOW_SECONDS = 20.0
_MIN_SECONDS = 5.0
_MIN_STEPS = 4
_MIN_ROWS = 3
# The share of their time that the others must lose, for the finding to fire and for it to stay.
_MIN_LOSS = 0.15
_MIN_LOSS_TO_STAY = 0.1
# The trainer's sampler takes this many. From it follows how far two sampled shares differ by chance.
_SAMPLES_PER_SECOND = 10
# Two sampled shares each have a variance of at most a quarter for one sample, so their difference a half.
_MAX_VARIANCE = 0.5
_NOISE_DEVIATIONS = 3.5
# Ranks whose rates of steps differ by more than this are not waiting for one another.
_MAX_LOCKSTEP_RATIO = 1.25
# A rank whose GPU is this busy is not held back by what its Python does meanwhile.
_BUSY_GPU = 0.9
# A straggler is slow in each of this many parts of the window.
_PARTS = 3


class _Waiting(enum.IntEnum):
    """How likely it is that a sample shows a rank waiting for the others."""

    NO = 0
    POSSIBLY = 1  # in a library's code that communicates now and then
    PROBABLY = 2  # in backward, which averages the gradients, or waiting for the GPU, which does so
    SURELY = 3  # in a collective


# Libraries' functions, as the sampler names them. These may wait in native code, beneath any frame of torch.
_WAITING_CALLS = {
    _Waiting.SURELY: re.compile(r"Accelerator\.(gather|reduce)|wait_for_everyone|Metric\."),
    _Waiting.PROBABLY: re.compile(r"Trainer\.|synchronize"),
    _Waiting.POSSIBLY: re.compile(r"Engine\.|Fabric|GradScaler|Optimizer\.|clip_grad_norm|SyncBatchNorm"),
}
_WAITING_PARTS = {"collective": _Waiting.SURELY, "backward": _Waiting.PROBABLY, "parallel": _Waiting.POSSIBLY}
# torch's `Work.wait` and mpi4py's methods are native, and leave no frame. Where the stack ends at the
# user's own line, that line's text confirms that the native call is one of them.
_NATIVE_WAIT = re.compile(r"\.(wait|barrier|allreduce|allgather|bcast|recv)\(", re.IGNORECASE)
_PHASE_WORDS = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer",
    "gc": "garbage collection",
}


class _Window(NamedTuple):
    rank: Rank
    start: float
    end: float
    pace: timing.Pace
    sampled: dict[Site, float]  # the trainer's, while training
    gpu_waits: set[Frame]  # the lines at which it waited for the GPU's work

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def stepping_share(self) -> float:
        return min(self.pace.step_seconds * self.pace.steps / self.seconds, 1.0)


_Measure = Callable[[_Window], float | None]


def _window(rank: Rank, start: float, end: float) -> _Window | None:
    pace = timing.pace_in_attempt(rank, start, end)
    if pace is None:
        return None
    sites = rank.profile.seconds(start, end).items()
    sampled = {site: seconds for site, seconds in sites if not site.worker and site.phase == tables.TRAINING}
    lines = hot_lines(rank, start, end) if rank.facts(CudaDevice) else []
    return _Window(rank, start, end, pace, sampled, {line.frame for line in lines if line.waits_for_gpu})


def _recent(rank: Rank) -> _Window | None:
    """Without the first second of steps, which holds the start-up's work."""
    times = rank.attempt_pace.time
    if len(times) < _MIN_ROWS or rank.state != "running":
        return None
    end = times[-1]
    start = min(end - _WINDOW_SECONDS, times[max(len(times) - 1 - 2 * _MIN_STEPS, 0)])
    window = _window(rank, max(start, times[0]), end)
    return window if window and window.seconds >= _MIN_SECONDS and window.pace.steps >= _MIN_STEPS else None


@lru_cache(maxsize=4096)
def _waiting(site: Site, waits_for_gpu: bool) -> _Waiting:
    if site.fetching:
        return _Waiting.NO
    if not site.call and _NATIVE_WAIT.search(site.frame.text):
        return _Waiting.SURELY
    signs = [level for level, pattern in _WAITING_CALLS.items() if pattern.search(site.call)]
    if waits_for_gpu:
        signs.append(_Waiting.PROBABLY)
    return max([_WAITING_PARTS.get(site.inside, _Waiting.NO), *signs])


def _data_wait(window: _Window) -> float | None:
    wait = window.pace.wait_seconds
    return None if wait is None else wait * window.pace.steps / window.seconds


def _sampled_up_to(level: _Waiting) -> _Measure:
    """Counts as a rank's own work the samples that are no likelier than this to be waits."""

    def measure(window: _Window) -> float | None:
        total = sum(window.sampled.values())
        own = sum(
            seconds
            for site, seconds in window.sampled.items()
            if _waiting(site, site.frame in window.gpu_waits) <= level
        )
        return own / total * window.stepping_share if total else None

    return measure


def _outside_backward(window: _Window) -> float | None:
    backward = window.rank.counter_total("backward_seconds", window.start, window.end)
    return None if backward is None else max(window.stepping_share - backward / window.seconds, 0.0)


# Each measure of a rank's own work, and whether it is sampled, and so noisy.
_MEASURES: tuple[tuple[_Measure, bool], ...] = (
    (_data_wait, False),
    (_sampled_up_to(_Waiting.NO), True),
    (_sampled_up_to(_Waiting.POSSIBLY), True),
    (_outside_backward, False),
    (_sampled_up_to(_Waiting.PROBABLY), True),
)


def _check(context: Context) -> Iterator[Finding]:
    windows = list(filter(None, map(_recent, context.ranks))) if len(context.ranks) > 1 else []
    rates = sorted(window.pace.steps / window.seconds for window in windows)
    if len(windows) < 2 or rates[-1] > _MAX_LOCKSTEP_RATIO * rates[0]:
        return  # tasks that go at their own pace wait for nobody
    least = _MIN_LOSS_TO_STAY if context.is_firing("straggler") else _MIN_LOSS
    for measure, is_sampled in _MEASURES:
        shares = [(share, window) for window in windows if (share := measure(window)) is not None]
        if len(shares) < 2:
            continue
        shares.sort(key=lambda pair: pair[0])
        usual_share, usual = shares[(len(shares) - 1) // 2]
        samples = usual.seconds * _SAMPLES_PER_SECOND
        noise = _NOISE_DEVIATIONS * math.sqrt(_MAX_VARIANCE / samples) if is_sampled else 0.0
        bar = max(usual_share + max(least, noise), usual_share * context.thresholds.straggler_ratio)
        slow = [
            window
            for share, window in shares[::-1]
            if share > bar
            and not _gpu_is_busy(window)
            and not _waits_out_a_phase(window, usual, share - usual_share)
        ]
        if slow and _is_steady(slow[0], usual, measure, least / 2):
            yield _describe(slow, usual, measure(slow[0]) or 0.0, usual_share)
            return
        if shares[-1][0] > usual_share + max(least, noise):
            return  # a less sure measure could mistake the ranks that wait for this one


def _is_steady(window: _Window, usual: _Window, measure: _Measure, least: float) -> bool:
    """One long pause, such as a checkpoint that one rank writes, does not show in every part."""

    def parts(whole: _Window) -> Iterator[float]:
        edges = (whole.start + whole.seconds * part / _PARTS for part in range(_PARTS + 1))
        for start, end in itertools.pairwise(edges):
            part = _window(whole.rank, start, end)
            yield (measure(part) or 0.0) if part else math.nan

    return all(own - theirs > least for own, theirs in zip(parts(window), parts(usual), strict=True))


def _waits_out_a_phase(window: _Window, usual: _Window, excess: float) -> bool:
    """While one rank validates or saves, the others wait for it inside their steps."""
    return window.stepping_share - usual.stepping_share > excess / 2


def _gpu_is_busy(window: _Window) -> bool:
    gpus = (window.rank.host.table(tables.GPU, gpu.subject) for gpu in window.rank.facts(CudaDevice))
    return any((gpu.between(window.start, window.end).mean("utilization") or 0) > _BUSY_GPU for gpu in gpus)


def _describe(slow: list[_Window], usual: _Window, share: float, usual_share: float) -> Finding:
    window = slow[0]
    rank = window.rank
    step_seconds = window.seconds / window.pace.steps
    phase, site = _culprit(window, usual, share - usual_share)
    where = site.frame if site else None
    if phase == "data loading":
        in_workers = hot_lines(rank, window.start, window.end, worker=True)
        where = in_workers[0].frame if in_workers else where
        advice = "See what differs for that rank: its shard of the data, its node's storage, its cores."
    else:
        advice = "Share out the work that only this rank does; if all run the same code, check its node."
    hosts = {other.rank.host.name for other in slow}
    evidence = [f"A step takes {formatting.duration(step_seconds)} on every rank, since the others wait."]
    if len(slow) > 1:
        together = f", all on {rank.host.name}" if len(hosts) == 1 else ""
        evidence.append(f"Also slow: {formatting.ranks(other.rank.number for other in slow[1:])}{together}.")
    return Finding(
        "straggler",
        "warning",
        f"Rank {rank.number} on {rank.host.name} is slow in {phase}, which costs the others "
        f"{formatting.percent(min(share - usual_share, 1.0))} of their time: "
        f"{formatting.duration(share * step_seconds)} a step against their "
        f"{formatting.duration(usual_share * step_seconds)}",
        advice,
        where if where and where.own else None,
        tuple(evidence),
        rank=rank.number,
    )


def _culprit(window: _Window, usual: _Window, loss: float) -> tuple[str, Site | None]:
    """The phase that explains most of the loss, and the line with the most time beyond the usual."""

    def excess(measure: _Measure) -> float:
        return (measure(window) or 0.0) - (measure(usual) or 0.0)

    def share_of(part: str) -> _Measure:
        counter = f"{part}_seconds"
        return lambda one: (one.rank.counter_total(counter, one.start, one.end) or 0.0) / one.seconds

    phases = {"data loading": excess(_data_wait)} | {
        said: excess(share_of(name)) for name, said in _PHASE_WORDS.items()
    }
    phase = max(phases, key=phases.__getitem__)
    phase = phase if phases[phase] > loss / 2 else "compute"
    sites = [site for site in window.sampled if site.fetching or phase != "data loading"]
    site = max(
        sites,
        key=lambda site: window.sampled[site] / window.seconds - usual.sampled.get(site, 0.0) / usual.seconds,
        default=None,
    )
    return "data loading" if site and site.fetching else phase, site


RULES = (
    Rule("straggler", _check, "run", fire_after_seconds=3.0, clear_after_seconds=10.0, every_seconds=3.0),
)
