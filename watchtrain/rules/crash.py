"""`crash`: why a run died. Each viewer works this out from the endings, as the collector may be dead too."""

import enum
from collections.abc import Iterator

from watchtrain.common import formatting
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.hardware import Gpu
from watchtrain.records.lifecycle import Deadline, Failure, Signalled, Stopped
from watchtrain.records.stacks import Excerpt, Stack, innermost_own
from watchtrain.rules.time_limit import last_checkpoint

# The limits are judgements, unless a comment gives their source.
# Schedulers look at the clock about once a minute, and may send their warning signal early.
_DEADLINE_BEFORE_SECONDS = 90.0
# That would be most of a short job, so there the margin is this share of its length, plus a moment.
_DEADLINE_SHARE = 0.05
_DEADLINE_MOMENT_SECONDS = 2.0
# A scheduler may let a job overrun, and then gives it some time to end.
_DEADLINE_AFTER_SECONDS = 900.0
_MAX_MESSAGE_LENGTH = 300
# Errors of Gloo and NCCL that only say that another rank went away.
_ECHOES = (
    "Connection closed by peer",
    "Connection reset by peer",
    "remote process exited",
    "Broken pipe",
    "Timed out",
)
# The collector notes a signal at the next turn of its loop, which takes 0.2 s at most.
_SIGNAL_DELAY_SECONDS = 0.25
# What shells give for SIGTERM, and what scripts that handle it exit with by convention.
_SIGTERM_STATUS = 143
# The last reading is about a second old, and memory may have grown since.
_NEARLY_FULL_SHARE = 0.9
GPU_MEMORY_ADVICE = (
    "Use a smaller batch with gradient accumulation, mixed precision, or activation checkpointing."
)
_MEMORY_ADVICE = "Ask for more memory, or hold less: fewer workers, less prefetching, no growing lists."
_SIGNAL_ADVICE = {
    "SIGKILL": "The kernel counted no OOM kill: look for who sent it in the scheduler's log, or in dmesg.",
    "SIGHUP": "Its terminal was closed: start it in tmux, under nohup, or as a job.",
    "SIGSEGV": "Native code crashed: run it with python -X faulthandler to see where.",
    "SIGABRT": "Native code gave up, as NCCL does on a timeout: see the end of the job's log.",
    "SIGBUS": "Often /dev/shm is full: give the job more shared memory, or use fewer workers.",
}


class _Death(enum.IntEnum):
    """How a rank died. The earlier in this list, the likelier that it took the others with it."""

    OWN_FAULT = enum.auto()  # an exception, an OOM kill, or a lost node
    EXITED = enum.auto()
    VANISHED = enum.auto()
    LOST_A_PEER = enum.auto()
    TOLD_TO_STOP = enum.auto()


def crash_finding(run: Run) -> Finding | None:
    dead = [rank for rank in run.current_ranks if rank.state in ("failed", "killed", "lost")]
    stopped = next((fact for host in run.hosts if (fact := host.fact(Stopped))), None)
    if stopped and stopped.kind != "crash" and any(rank.state != "running" for rank in run.current_ranks):
        message = f"Stopped by watchtrain after step {run.step:,}, as stop_on asks, because of {stopped.kind}"
        advice = f"Fix the {stopped.kind} finding and start it again."
        return _crash(message, advice, stopped.message)._replace(step=run.step, time=run.hosts[0].now)
    if not dead:
        return None
    rank = min(dead, key=_likelihood_of_being_first)
    finding = _explain(rank, timed_out=any(map(_met_deadline, dead)))
    if finding.kind == "time-limit":
        finding = finding._replace(message=f"{finding.message}; {last_checkpoint(run)}")
    # A script that exits by itself has left whatever line it was last seen on.
    stacks = () if rank.state == "failed" else tuple(rank.stacks(since=rank.started))
    if failure := rank.ending and rank.ending.failure:
        stacks = (Stack(rank.number, rank.trainer.pid if rank.trainer else 0, False, failure.frames),)
    where = next((stack.where for stack in stacks if not stack.worker), None)
    evidence = [*finding.evidence, *(f"Last seen: {figure}." for figure in memory_figures(rank))]
    if len(dead) > 1:
        evidence.append(
            f"Also dead: {formatting.ranks(other.number for other in dead if other is not rank)}."
        )
    if stopped:
        evidence.append("watchtrain then stopped the other ranks, as stop_on asks.")
    world_size = max(len(run.ranks), rank.trainer.world_size if rank.trainer else 1)
    several = world_size > 1 and finding.kind != "time-limit"
    return finding._replace(
        message=f"Rank {rank.number} on {rank.host.name}: {finding.message}" if several else finding.message,
        where=where,
        source=(failure and failure.source) or (where and Excerpt(where.line, (where.text,))) or None,
        evidence=tuple(evidence),
        rank=rank.number if several else None,
        step=rank.step,
        time=rank.now,
        stacks=stacks,
    )


def is_interruption(finding: Finding) -> bool:
    """Whether it says that Ctrl-C ended the run, which is the only crash that is mere information."""
    return finding.kind == "crash" and finding.severity == "info" and finding.active


def restart_expected(run: Run) -> bool:
    """A rank has failed by itself, under a torchrun that has restarts left."""
    if any(host.fact(Signalled) or host.fact(Stopped) for host in run.hosts):
        return False
    for rank in run.current_ranks:
        used = rank.settings.get("TORCHELASTIC_RESTART_COUNT", "")
        allowed = rank.settings.get("TORCHELASTIC_MAX_RESTARTS", "")
        # The agent ends the other ranks with SIGTERM, and passes on the signal that ends itself.
        passed_on = rank.ending and rank.ending.signal in ("SIGTERM", "SIGINT", "SIGHUP")
        if rank.state != "finished" and not passed_on and used.isdecimal() and allowed.isdecimal():
            return int(used) < int(allowed)
    return False


def memory_figures(rank: Rank) -> Iterator[str]:
    """The latest that are known."""
    gpus = rank.tables(tables.ALLOCATOR)
    for uuid, table in gpus.items():
        sizes = {name: table.last(f"{name}_bytes") for name in ("allocated", "reserved", "peak")}
        held = ", ".join(
            f"{formatting.size(size)} {name}" for name, size in sizes.items() if size is not None
        )
        gpu = rank.host.fact(Gpu, uuid)
        yield f"GPU {gpu.number} memory {held}" if gpu and len(gpus) > 1 else f"GPU memory {held}"
    host = rank.host.table(tables.HOST)
    if (used := host.last("memory_bytes")) is not None:
        yield f"host memory {formatting.size(used)} of {formatting.size(host.last('memory_limit_bytes'))}"


def _likelihood_of_being_first(rank: Rank) -> tuple[int, int, int]:
    """When one rank dies, the others follow: of a broken connection, or of the launcher's SIGTERM."""
    ending = rank.ending
    if ending is None or ending.oom_kill:
        order = _Death.VANISHED if ending is None and rank.state == "killed" else _Death.OWN_FAULT
    elif ending.failure:
        is_echo = any(echo in ending.failure.message for echo in _ECHOES)
        order = _Death.LOST_A_PEER if is_echo else _Death.OWN_FAULT
    else:
        order = _Death.TOLD_TO_STOP if ending.signal in ("SIGTERM", "SIGINT") else _Death.EXITED
    return order, rank.step, rank.number


def _explain(rank: Rank, *, timed_out: bool) -> Finding:
    ending = rank.ending
    after = f"after step {rank.step:,}" if rank.step else "before the first step"
    signalled = rank.host.fact(Signalled)
    signal = (ending and ending.signal) or (signalled and signalled.signal)
    if ending and ending.oom_kill:
        victim = "a loader worker" if ending.failure else "it"
        return _crash(f"Out of host memory {after}: the kernel's OOM killer ended {victim}", _MEMORY_ADVICE)
    if (rank.state != "failed" or signalled) and timed_out:
        advice = "Ask for more time, or save checkpoints and resume from the last one."
        return Finding("time-limit", "critical", f"Ended by the job's time limit {after}", advice)
    if signal == "SIGINT":
        return Finding("crash", "info", f"Interrupted by Ctrl-C (SIGINT) {after}", "")
    if _was_asked_to_stop(rank):
        failure = ending and ending.failure
        evidence = (f"It then raised {failure.type}.",) if failure else ()
        advice = "A person, the scheduler or its launcher sent it: see the job's log."
        return Finding(
            "crash", "warning", f"Stopped from outside by SIGTERM {after}", advice, evidence=evidence
        )
    if ending and ending.failure:
        return _explain_exception(ending.failure, after)
    if ending and ending.exit_status:
        return _crash(f"Exited with status {ending.exit_status} {after}", "See the end of the job's output.")
    if signal:
        return _crash(
            f"Killed by {signal} {after}", _SIGNAL_ADVICE.get(signal, "See the end of the job's log.")
        )
    return _explain_silence(rank, after)


def _was_asked_to_stop(rank: Rank) -> bool:
    """A script that handles SIGTERM ends in its own way, as do its workers, or is killed a while later."""
    ending = rank.ending
    if ending and ending.signal not in (None, "SIGKILL"):
        return ending.signal == "SIGTERM"
    if ending and ending.exit_status == _SIGTERM_STATUS:
        return True
    signalled = rank.host.fact(Signalled)
    return signalled is not None and (ending is None or signalled.time <= ending.time + _SIGNAL_DELAY_SECONDS)


def _explain_silence(rank: Rank, after: str) -> Finding:
    """Neither the trainer nor the kernel has said how it ended."""
    if rank.unstored_outcome:
        message = f"{rank.state.capitalize()} some time {after}; how is not known"
        return _crash(message, "The end of the run could not be stored: see the end of the job's log.")
    memory = rank.host.table(tables.HOST)
    used = memory.last("memory_bytes")
    limit = memory.last("memory_limit_bytes")
    if rank.ending is None and used and limit and used >= _NEARLY_FULL_SHARE * limit:
        return _crash(
            f"Probably out of host memory {after}: the whole job vanished at {used / limit:.0%} of its limit",
            _MEMORY_ADVICE,
            "Under Kubernetes an OOM kill ends all of a container's processes, so none can confirm it.",
        )
    if rank.state == "lost":
        silence = formatting.duration(rank.host.presence.age_seconds)
        advice = "The node may be down, its disk full or cut off, or the job killed whole: ask the scheduler."
        return _crash(f"Lost {after}: no news from {rank.host.name} for {silence}", advice)
    advice = "By what is not known; often it is SIGKILL. See the scheduler's log."
    return _crash(f"Killed {after}, without a word", advice)


def _explain_exception(failure: Failure, after: str) -> Finding:
    first_line = failure.message.partition("\n")[0]
    said = f"{failure.type}: {first_line[:_MAX_MESSAGE_LENGTH]}".removesuffix(": ")
    if "out of memory" in first_line and any(name in first_line for name in ("CUDA", "HIP", "XPU", "MPS")):
        request = ". ".join(first_line.split(". ")[:2])
        return _crash(f"{failure.type} {after}: {request}", GPU_MEMORY_ADVICE, first_line)
    in_worker = any(frame.function == "_worker_loop" for frame in failure.frames)
    if "shared memory" in failure.message or "Bus error" in failure.message:
        advice = _SIGNAL_ADVICE["SIGBUS"]
    elif "device-side assert" in failure.message:
        advice = "CUDA reports errors late: run it with CUDA_LAUNCH_BLOCKING=1 to get the true line."
    elif in_worker:
        advice = "Fix the dataset at that line; num_workers=0 lets a debugger stop there."
    else:
        advice = "Fix it at that line." if innermost_own(failure.frames) else "See the traceback."
    return _crash(f"{said} ({'in a loader worker, ' if in_worker else ''}{after})", advice)


def _met_deadline(rank: Rank) -> bool:
    deadline = rank.host.fact(Deadline)
    if deadline is None:
        return False
    in_short_job = (deadline.time - rank.started) * _DEADLINE_SHARE + _DEADLINE_MOMENT_SECONDS
    margin = min(_DEADLINE_BEFORE_SECONDS, in_short_job)
    return -margin <= rank.now - deadline.time <= _DEADLINE_AFTER_SECONDS


def _crash(message: str, advice: str, *evidence: str) -> Finding:
    return Finding("crash", "critical", message, advice, evidence=evidence)
