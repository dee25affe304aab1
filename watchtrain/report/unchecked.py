"""What could not be checked in a run, and why. Silence about a run means only as much as was looked at."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from watchtrain.common import formatting
from watchtrain.common.metric_names import rewards
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import KINDS
from watchtrain.records.hardware import CudaDevice, Gpu, GpuError
from watchtrain.records.lifecycle import CheckFailed, Notice
from watchtrain.records.observations import ValidationLossUnknown
from watchtrain.rules.learning.curves import Curves
from watchtrain.rules.learning.not_learning import is_too_short
from watchtrain.rules.learning.overfitting import MIN_PASSES

_LOSS_KINDS = ("non-finite", "divergence", "not-learning", "overfitting")
_HOOK_KINDS = ("skipped-backward", "validation-in-train-mode", "changing-shapes")
# The collector stores a rule's failure as a notice whose subject is this and the kind.
_FAILED_RULE = "rule "
_MAX_IN_BRIEF = 3
# By the reasons in `ValidationLossUnknown`.
_NO_VALIDATION_LOSS = {
    "no loss": "The model was evaluated, but the training loss was not computed there.",
    "other loss": "The loss could not be worked out from what the evaluation computes.",
    "several sets": "Several sets of data are evaluated, and it is not clear which one is held out.",
    "training data": "Only the training data were evaluated.",
}
_LOG_IT = "Call watch.log(val_loss=…), or log one to TensorBoard, wandb or MLflow"


class Unchecked(NamedTuple):
    what: str
    why: str  # a few words
    detail: str = ""  # the stored reason, or what to do about it
    kinds: tuple[str, ...] = ()  # of the findings that cannot be raised because of it

    @property
    def brief(self) -> str:
        return f"{self.what} ({self.why})"

    @property
    def text(self) -> str:
        detail = f" {self.detail.rstrip('.')}." if self.detail else ""
        return f"{self.what}: {self.why}.{detail}"


def unchecked(run: Run) -> list[Unchecked]:
    """What the user is least likely to expect comes first. The run must have a rank."""
    assert run.lead
    gaps = [*_failures(run), *_muted(run)]
    if not run.step and not run.metrics:
        return [Unchecked("training", "no step was recorded", kinds=tuple(KINDS)), *gaps]
    gaps += _learning(run)
    return [*gaps, *(_beyond_a_log(run) if run.lead.host.is_log else _unmeasured(run))]


def nothing_was_checked(gaps: list[Unchecked]) -> bool:
    return {kind for gap in gaps for kind in gap.kinds} >= set(KINDS)


def all_clear(run: Run, gaps: list[Unchecked]) -> str:
    """The verdict on a run without findings."""
    is_live = run.state == "running"
    if nothing_was_checked(gaps):
        return "Nothing could be checked so far." if is_live else "Nothing could be checked."
    verdict = "Nothing is wrong so far" if is_live else "Nothing was found wrong"
    return f"{verdict} in what could be checked." if gaps else f"{verdict}."


def in_brief(gaps: list[Unchecked]) -> str:
    """A clause for the end of a line. There must be a gap."""
    listed = [gap.brief for gap in gaps[:_MAX_IN_BRIEF]]
    if len(gaps) > _MAX_IN_BRIEF:
        listed.append(f"and {len(gaps) - _MAX_IN_BRIEF} more")
    return f"not checked: {', '.join(listed)}"


def unchecked_json(gaps: list[Unchecked]) -> list[dict[str, Any]]:
    return [gap._asdict() | {"detail": gap.detail or None} for gap in gaps]


def _failures(run: Run) -> Iterator[Unchecked]:
    failed = {fact.subject: fact.error for rank in run.current_ranks for fact in rank.facts(CheckFailed)}
    for subject, error in failed.items():
        yield Unchecked(subject, "the check failed", f"It raised {error}; WATCHTRAIN_DEBUG=1 shows where")
    subjects = {notice.subject for host in run.hosts for notice in host.facts(Notice) if notice.text}
    for kind in KINDS:
        if _FAILED_RULE + kind in subjects:
            yield Unchecked(kind, "the check failed", kinds=(kind,))
    if dropped := run.dropped:
        yield Unchecked(formatting.counted(dropped, "step"), "dropped")


def _muted(run: Run) -> Iterator[Unchecked]:
    if kinds := tuple(kind for kind in KINDS if kind in run.muted):
        yield Unchecked(", ".join(kinds), "muted", kinds=kinds)


def _learning(run: Run) -> Iterator[Unchecked]:
    curves = Curves(run.current_ranks)
    if not curves.loss_name:
        advice = "No training metric has 'loss' in its name" if run.metrics else "Pass it to watch.step(loss)"
        without_reward = () if rewards(run.metrics) else ("reward-collapse",)
        yield Unchecked("learning", "no loss", advice, _LOSS_KINDS + without_reward)
        return
    if curves.moving_target:
        detail = "As in a GAN or reinforcement learning, a level or slowly rising loss may be normal"
        yield Unchecked("learning", "the losses may compete", detail, ("overfitting",))
        return
    if is_too_short(curves):
        count = len(run.curve(curves.loss_name).values)
        yield Unchecked(
            "learning", "too few steps", f"{curves.loss_name} has {formatting.counted(count, 'value')}"
        )
    if not curves.roles.validation:
        unknown = run.current_ranks[0].fact(ValidationLossUnknown)
        detail = f"{_NO_VALIDATION_LOSS.get(unknown.reason, '')} {_LOG_IT}".lstrip() if unknown else ""
        yield Unchecked("overfitting", "no validation loss", detail, ("overfitting",))
    elif (count := len(curves.validations(curves.roles.validation[0]).values)) < MIN_PASSES:
        detail = f"It takes {MIN_PASSES} different values of {curves.roles.validation[0]}, not {count}"
        yield Unchecked("overfitting", "too few validations", detail, ("overfitting",))


def _beyond_a_log(run: Run) -> Iterator[Unchecked]:
    assert run.lead
    kinds = tuple(name for name, kind in KINDS.items() if not kind.in_logs)
    what = "crashes, stalls, speed, memory, GPU and loop mistakes"
    yield Unchecked(what, "not in this log", "Start the job with watchtrain run", kinds)
    if not run.lead.has_waits:
        yield Unchecked("data loading", "not in this log", kinds=("input-bound",))


def _unmeasured(run: Run) -> Iterator[Unchecked]:
    ranks = run.current_ranks
    is_gpu_used = any(rank.facts(CudaDevice) for rank in ranks) or any(
        gpu.in_use for host in run.hosts for gpu in host.facts(Gpu)
    )
    if is_gpu_used:
        yield from _unread_gpus(run)
    if not any(rank.is_hooked for rank in ranks):
        advice = "Start the script with watchtrain run, or pass auto=True to start"
        yield Unchecked("loop mistakes", "no hooks", advice, _HOOK_KINDS)
    if not any(rank.has_waits for rank in ranks):
        yield Unchecked("data loading", "not timed", "Loop over watch.wrap(loader)", ("input-bound",))
    if not is_gpu_used:
        reason = next(filter(None, map(_gpu_error, run.hosts)), "")
        yield Unchecked("GPU", "none seen", reason, ("gpu-oom-risk", "low-gpu", "throttled"))


def _unread_gpus(run: Run) -> Iterator[Unchecked]:
    """torch's allocator still tells how full they are."""
    for host in run.hosts:
        if _gpu_error(host) or not host.tables(tables.GPU):
            why = f"no readings on {host.name}" if len(run.hosts) > 1 else "no readings"
            yield Unchecked("GPU use", why, _gpu_error(host), ("low-gpu", "throttled"))
            return


def _gpu_error(host: Host) -> str:
    error = host.fact(GpuError)
    return error.reason if error else ""
