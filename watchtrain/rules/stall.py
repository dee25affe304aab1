"""`stall`: the run has stopped making progress. Finds the process and the line that hold it up."""

from collections.abc import Iterator

import numpy as np

from watchtrain.model import words
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.stacks import ACTIVITIES, Stack
from watchtrain.rules.patience import Standstill, silent_seconds, standstill, usual_step_seconds
from watchtrain.rules.rule import Context, Rule

_MAX_GROUPS = 6
_MAX_STACKS = 32
_FIRST_BATCHES = 8  # a lock that a worker inherited stops it within these
_COLLECTIVE_FILES = ("/torch/distributed/", "/torch/nn/parallel/distributed", "/torch/autograd/", "/mpi4py/")
_WAITING_FOR_CHILDREN = ("/torch/utils/data/dataloader", "/multiprocessing/", "/concurrent/futures/")
_ADVICE = {
    "spinning": "Look for a loop that never ends at that line, or a call that is far larger than usual.",
    "lock": "Find who should release what that line waits for: an earlier call, a thread or a process.",
    "io": "Check the disk, mount or server that this line uses, and give the call a timeout.",
    "sleeping": "That line waits for something that has not come; give the wait a limit.",
    "stopped": "Something sent it SIGSTOP, or Ctrl-Z was pressed: `fg` or `kill -CONT` resumes it.",
    "unknown": "`watchtrain stack` shows where every process is now.",
}


def check(context: Context) -> Iterator[Finding]:
    if context.final:
        # What was stuck when it was killed stays stuck; what went on to finish was not.
        if any(rank.state != "finished" for rank in context.ranks):
            yield from (finding for finding in context.firing.values() if finding.kind == "stall")
        return
    false_alarms = sum(
        finding.kind == "stall" and not finding.active for finding in context.run.onsets.values()
    )
    running = [rank for rank in context.ranks if rank.state == "running"]
    stills = {rank: standstill(rank, context.thresholds, false_alarms) for rank in running}
    stuck = [rank for rank in running if stills[rank].suspense >= 1]
    # While one rank validates or saves, the others wait for it with good reason.
    if stuck and all(
        _steps_on_its_own(rank, stills[stuck[0]]) for rank in running if stills[rank].suspense < 1
    ):
        yield _finding(context, stuck, stills)


def _steps_on_its_own(rank: Rank, still: Standstill) -> bool:
    half, now = still.limit_seconds / 2, rank.now + rank.clock_shift
    pace = rank.history.pace
    return bool(len(pace.between(now - half)) and len(pace.between(now - 2 * half, now - half)))


def _finding(context: Context, stuck: list[Rank], stills: dict[Rank, Standstill]) -> Finding:
    stacks = {rank: _stacks_since_stuck(rank) for rank in stuck}
    groups: dict[str, list[Rank]] = {}
    for rank in context.ranks:
        groups.setdefault(_position(rank, stacks.get(rank)), []).append(rank)
    places = sorted(groups, key=lambda place: _usualness(groups[place], stacks))
    odd = groups[places[0]]
    suspect = odd[0] if odd[0] in stacks else stuck[0]
    culprit = _culprit(suspect, stacks[suspect])
    idle = stills[suspect].idle_seconds

    message = f"No progress for {words.duration(idle)} {_moment(suspect)}"
    advice = _advice(suspect, culprit)
    if culprit:
        who = "a loader worker" if culprit.worker else "the trainer"
        place = f" at {culprit.where.short_place}" if culprit.where else ""
        message += f": {who} is {ACTIVITIES[culprit.activity]}{place}"
    evidence = list(_evidence(suspect, culprit, stills[suspect]))
    if len(context.ranks) > 1:
        if len(groups) > 1:
            verb = "is" if len(odd) == 1 else "are"
            message = (
                f"{words.ranks(rank.number for rank in odd)} {verb} the odd one out, {places[0]}. {message}"
            )
            message = message[0].upper() + message[1:]
            advice = _advice_for_ranks(odd[0]) or advice
        elif _in_collective(stacks[suspect]):
            message += f", as are all {len(stuck)} ranks"
            advice = "All ranks wait in a collective: check the network, with NCCL_DEBUG=INFO."
        for place in places[:_MAX_GROUPS]:
            evidence.append(f"{words.ranks(rank.number for rank in groups[place]).capitalize()}: {place}.")
    shown = [suspect, *(groups[place][0] for place in places), *stuck]
    kept = [stack for rank in dict.fromkeys(shown) for stack in stacks.get(rank, ())]
    return Finding(
        "stall",
        "critical",
        message,
        advice,
        culprit and culprit.where,
        tuple(evidence),
        rank=odd[0].number if len(groups) > 1 else None,
        step=suspect.step,
        time=context.now - idle,
        stacks=tuple(kept[:_MAX_STACKS]),
    )


def _stacks_since_stuck(rank: Rank) -> list[Stack]:
    """Those taken for the stall, which know what each process is doing and include the workers."""
    pulse = rank.pulse
    began = pulse.time - pulse.idle_seconds if pulse else rank.now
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
    rank = group[0]
    if rank.state != "running" or silent_seconds(rank):
        kind = 0
    elif rank not in stacks:
        kind = 3
    else:
        kind = 2 if _in_collective(stacks[rank]) else 1
    return kind, len(group), rank.step


def _moment(rank: Rank) -> str:
    pulse = rank.pulse
    phase = pulse.phase if pulse else tables.TRAINING
    when = f"after step {rank.step:,}" if rank.step else "before the first step"
    waiting = ", waiting for a batch" if pulse and pulse.fetching else ""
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
    just_forked = rank.pulse is not None and rank.pulse.batches < _FIRST_BATCHES
    if culprit and culprit.worker and culprit.activity == "lock" and just_forked:
        return (
            "A lock that is held when workers fork is never released in them: create it in the worker, "
            "or try multiprocessing_context='spawn'. num_workers=0 shows whether the fork is to blame."
        )
    return _ADVICE[culprit.activity if culprit else "unknown"]


def _advice_for_ranks(odd: Rank) -> str | None:
    pulse = odd.pulse
    if odd.state == "finished" or (pulse and pulse.phase == tables.BETWEEN_EPOCHS):
        return "It left the loop before the others: give every rank as many batches, or use DDP's join()."
    if odd.state != "running" or silent_seconds(odd):
        return f"The other ranks wait for it in vain: check {odd.host.name}, and end the job."
    return None


def _evidence(rank: Rank, culprit: Stack | None, still: Standstill) -> Iterator[str]:
    steps = usual_step_seconds(rank)
    usual = f"A step usually takes {words.duration(float(np.median(steps)))}. " if len(steps) else ""
    yield f"{usual}The limit here is {words.duration(still.limit_seconds)} without a sign of life."
    if culprit and culprit.age_seconds:
        yield f"It cannot be read from outside: its line is {words.duration(culprit.age_seconds)} old."
    uses = [table.last("utilization") or 0.0 for table in rank.host.tables(tables.GPU).values()]
    if max(uses, default=0.0) > 0.9:
        yield "The GPU reads as busy, which a kernel that waits for other ranks also does."


RULES = (Rule("stall", check, scope="run", clear_after_seconds=0.0, every_seconds=1.0),)
