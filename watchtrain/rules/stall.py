"""`stall`: the run has stopped making progress. Finds the process and the line that hold it up.

A stall begins as a warning and turns critical if it lasts. Where there is an innocent explanation, the
finding has that as its `subject`, and is never critical.
"""

import enum
from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding, Severity
from watchtrain.records.lifecycle import Stopped
from watchtrain.records.stacks import ACTIVITIES, Stack
from watchtrain.rules.rule import Context, Rule
from watchtrain.rules.stall_timeout import (
    Standstill,
    is_past_last_step,
    is_suspended,
    silent_seconds,
    standstill,
    usual_step_seconds,
)

_SUSPENDED = "suspended"
_PAST_LAST_STEP = "past the last step"
_WORKING = "working"

# The limits are judgements, and only shape the finding's words.
# A finding must stay short enough to read, and to store, however many ranks there are.
_MAX_GROUPS = 6
_MAX_STACKS = 32
# A lock that a worker inherited when it forked stops it within its first few batches.
_FIRST_BATCHES = 8
_BUSY_GPU = 0.9
_COLLECTIVE_FILES = ("/torch/distributed/", "/torch/nn/parallel/distributed", "/torch/autograd/", "/mpi4py/")
_WAITING_FOR_CHILDREN = ("/torch/utils/data/dataloader", "/multiprocessing/", "/concurrent/futures/")
_ADVICE = {
    "spinning": "Look for a loop that never ends at that line, or a call that is far larger than usual.",
    "lock": "Find who should release what that line waits for: an earlier call, a thread or a process.",
    "io": "Check the disk, mount or server that this line uses, and give the call a timeout.",
    "sleeping": "That line waits for something that has not come; give the wait a limit.",
    "child": "See what the process that this line started is waiting for, and give the call a timeout.",
    "stopped": "Something sent it SIGSTOP, or Ctrl-Z was pressed: `fg` or `kill -CONT` resumes it.",
    "unknown": "`watchtrain stack` shows where every process is now.",
}


class _Suspicion(enum.IntEnum):
    """What a rank does during a stall, the likeliest cause first."""

    GONE = enum.auto()
    STUCK = enum.auto()
    WAITING = enum.auto()  # for the other ranks
    STEPPING = enum.auto()


def check(context: Context) -> Iterator[Finding]:
    if context.final:
        # What was stuck when it was killed stays stuck; what went on to finish was not.
        stopped = any(host.fact(Stopped) for host in context.run.hosts)
        if stopped or any(rank.state != "finished" for rank in context.ranks):
            yield from (finding for finding in context.firing.values() if finding.kind == "stall")
        return
    harmless = _harmless_seconds(context)
    running = [rank for rank in context.ranks if rank.state == "running"]
    stills = {rank: standstill(rank, context.thresholds, harmless) for rank in running}
    stuck = {rank: still for rank, still in stills.items() if still.timeout_ratio >= 1}
    if not stuck:
        return
    # While one rank validates or saves, the others wait for it with good reason.
    timeout = next(iter(stuck.values())).timeout_seconds
    if all(_steps_on_its_own(rank, timeout) for rank in running if rank not in stuck):
        yield _finding(context, stuck)


def _harmless_seconds(context: Context) -> float:
    """The length that two stalls have reached and then ended by themselves."""
    began = min(rank.started for rank in context.run.ranks_on(context.host) or context.ranks)
    lengths = sorted(
        finding.cleared - time
        for (time, kind), finding in context.run.onsets.items()
        if kind == "stall" and not finding.subject and finding.cleared is not None and time >= began
    )
    return lengths[-2] if len(lengths) > 1 else 0.0


def _steps_on_its_own(rank: Rank, seconds: float) -> bool:
    """Whether it made steps in both halves of the last so many seconds."""
    middle = rank.now - seconds / 2
    pace = rank.attempt_pace
    return bool(len(pace.between(middle)) and len(pace.between(rank.now - seconds, middle)))


def _explanation(stuck: dict[Rank, Standstill], culprit: Stack | None) -> str:
    """Why this may be no hang, or an empty string."""
    if any(map(is_suspended, stuck)) or (culprit and culprit.worker and culprit.activity == "stopped"):
        return _SUSPENDED
    if all(map(is_past_last_step, stuck)):
        return _PAST_LAST_STEP
    if any(still.overdue_seconds < 0 for still in stuck.values()):
        return _WORKING
    return ""


def _severity(context: Context, stuck: dict[Rank, Standstill], explanation: str) -> Severity:
    overdue = min(still.overdue_seconds for still in stuck.values())
    has_lasted = overdue >= context.thresholds.stall_stop_seconds / 2
    if explanation == _SUSPENDED and not has_lasted:
        return "info"  # whoever pressed Ctrl-Z needs no alarm
    return "critical" if has_lasted and not explanation else "warning"


def _finding(context: Context, stuck: dict[Rank, Standstill]) -> Finding:
    stacks = {rank: _stacks_since_stuck(rank) for rank in stuck}
    groups: dict[str, list[Rank]] = {}
    for rank in context.ranks:
        groups.setdefault(_position(rank, stacks.get(rank)), []).append(rank)
    places = sorted(groups, key=lambda place: _usualness(groups[place], stacks))
    odd = groups[places[0]]
    suspect = odd[0] if odd[0] in stacks else next(iter(stuck))
    culprit = _culprit(suspect, stacks[suspect])
    idle = stuck[suspect].idle_seconds

    # The line is left to `where`, which is shown beside the message.
    message = f"No progress for {formatting.duration(idle)} {_moment(suspect)}"
    if culprit:
        message += f": {_doing(culprit, among_ranks=len(context.ranks) > 1)}"
    advice = _advice(suspect, culprit)
    evidence = list(_evidence(suspect, culprit, stuck[suspect]))
    if len(context.ranks) > 1:
        if len(groups) > 1:
            who = formatting.ranks(rank.number for rank in odd).capitalize()
            verb = "is" if len(odd) == 1 else "are"
            is_described = odd[0] is suspect and not silent_seconds(suspect)
            message = f"{who} {verb} the odd one out{'' if is_described else f', {places[0]}'}. {message}"
            advice = _advice_for_ranks(odd[0]) or advice
        elif _in_collective(stacks[suspect]):
            message += f", as are all {len(stuck)} ranks"
            advice = "All ranks wait in a collective: check the network, with NCCL_DEBUG=INFO."
        for place in places[:_MAX_GROUPS]:
            evidence.append(
                f"{formatting.ranks(rank.number for rank in groups[place]).capitalize()}: {place}."
            )
    shown = [suspect, *(groups[place][0] for place in places), *stuck]
    kept = [stack for rank in dict.fromkeys(shown) for stack in stacks.get(rank, ())]
    explanation = _explanation(stuck, culprit)
    return Finding(
        "stall",
        _severity(context, stuck, explanation),
        message,
        advice,
        culprit and culprit.where,
        tuple(evidence),
        subject=explanation,
        rank=odd[0].number if len(groups) > 1 else None,
        step=suspect.step,
        time=context.now - idle,
        stacks=tuple(kept[:_MAX_STACKS]),
    )


def _doing(culprit: Stack, *, among_ranks: bool) -> str:
    if culprit.worker:
        return f"a loader worker is {ACTIVITIES[culprit.activity]}"
    if among_ranks and culprit.activity == "lock" and _in_collective([culprit]):
        return "the trainer is waiting for other ranks"
    return f"the trainer is {ACTIVITIES[culprit.activity]}"


def _stacks_since_stuck(rank: Rank) -> list[Stack]:
    """Those taken for the stall, which know what each process is doing and include the workers."""
    heartbeat = rank.heartbeat
    began = heartbeat.progress_time if heartbeat else rank.now
    taken = rank.host.stacks.get("idle")
    own = (
        [stack for stack in taken.stacks if stack.rank == rank.number] if taken and taken.time > began else []
    )
    return own or rank.stacks(since=began)


def _position(rank: Rank, stacks: list[Stack] | None) -> str:
    if rank.state != "running":
        return f"{rank.state} after step {rank.step:,}"
    if silent_seconds(rank):
        return f"not heard from since step {rank.step:,}, on {rank.host.name}"
    if stacks is None:
        return "still making steps"
    where = next((stack.where for stack in stacks if not stack.worker), None)
    return _moment(rank) + (f", at {where.short_place}" if where else "")


def _usualness(group: list[Rank], stacks: dict[Rank, list[Stack]]) -> tuple[int, int, int]:
    """Sorts first the group that most likely holds up the others: by what it does, then the smallest."""
    rank = group[0]
    if rank.state != "running" or silent_seconds(rank):
        suspicion = _Suspicion.GONE
    elif rank not in stacks:
        suspicion = _Suspicion.STEPPING
    else:
        suspicion = _Suspicion.WAITING if _in_collective(stacks[rank]) else _Suspicion.STUCK
    return suspicion, len(group), rank.step


def _moment(rank: Rank) -> str:
    heartbeat = rank.heartbeat
    phase = heartbeat.phase if heartbeat else tables.TRAINING
    when = f"after step {rank.step:,}" if rank.step else "before the first step"
    waiting = ", waiting for a batch" if heartbeat and heartbeat.fetching else ""
    return f"{when}, {phase if phase == tables.BETWEEN_EPOCHS else f'in {phase}'}{waiting}"


def _in_collective(stacks: list[Stack]) -> bool:
    return any(_is_inside(stack, _COLLECTIVE_FILES) for stack in stacks if not stack.worker)


def _is_inside(stack: Stack, files: tuple[str, ...]) -> bool:
    """Whether the user's innermost line has called into one of these."""
    for frame in reversed(stack.frames):
        if frame.own:
            break
        if any(part in frame.file for part in files):
            return True
    return False


def _culprit(rank: Rank, stacks: list[Stack]) -> Stack | None:
    """The worker that the trainer waits for, if it does; idle workers are in none of the user's code."""
    trainer = next((stack for stack in stacks if not stack.worker), None)
    if trainer and not _is_inside(trainer, _WAITING_FOR_CHILDREN):
        return trainer
    workers = [stack for stack in stacks if stack.worker]
    loading = [stack for stack in workers if any(frame.function == "fetch" for frame in stack.frames)]
    busy = loading or [stack for stack in workers if stack.where]
    return min(busy, key=lambda stack: (not stack.where, stack.activity == "sleeping"), default=trainer)


def _advice(rank: Rank, culprit: Stack | None) -> str:
    just_forked = rank.heartbeat is not None and rank.heartbeat.batches < _FIRST_BATCHES
    if culprit and culprit.worker and culprit.activity == "lock" and just_forked:
        return (
            "A lock that is held when workers fork is never released in them: create it in the worker, "
            "or try multiprocessing_context='spawn'. num_workers=0 shows whether the fork is to blame."
        )
    return _ADVICE[culprit.activity if culprit else "unknown"]


def _advice_for_ranks(odd: Rank) -> str | None:
    heartbeat = odd.heartbeat
    if odd.state == "finished" or (heartbeat and heartbeat.phase == tables.BETWEEN_EPOCHS):
        return "It left the loop before the others: give every rank as many batches, or use DDP's join()."
    if odd.state != "running" or silent_seconds(odd):
        return f"The other ranks wait for it in vain: check {odd.host.name}, and end the job."
    return None


def _evidence(rank: Rank, culprit: Stack | None, still: Standstill) -> Iterator[str]:
    steps = usual_step_seconds(rank)
    usual = f"A step usually takes {formatting.duration(float(np.median(steps)))}. " if len(steps) else ""
    if still.overdue_seconds < 0:
        yield f"{usual}It still shows signs of work, so this may be a long task or a loop that never ends."
    else:
        timeout = formatting.duration(still.timeout_seconds)
        yield f"{usual}Here {timeout} without a sign of work count as a stall."
    if culprit and culprit.age_seconds:
        yield f"It cannot be read from outside: its line is {formatting.duration(culprit.age_seconds)} old."
    uses = [table.last("utilization") or 0.0 for table in rank.host.tables(tables.GPU).values()]
    if max(uses, default=0.0) > _BUSY_GPU:
        yield "The GPU reads as busy, which a kernel that waits for other ranks also does."


RULES = (Rule("stall", check, scope="run", clear_after_seconds=0.0, every_seconds=1.0, heals=True),)
