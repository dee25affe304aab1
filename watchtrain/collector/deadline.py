"""What only the scheduler knows: when it will end the job, and whether the job is an array's task.

Each is asked once at most, so a later extension is not seen.
"""

import contextlib
import os
import re
import subprocess
import time

from watchtrain.common.batch_jobs import LSF, PBS, SGE, SLURM, whole_number
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Deadline

# A busy scheduler answers slowly, and nothing waits for this answer.
_ANSWER_SECONDS = 60.0
# Recording waits for the job's id, and must begin well within the collector's ten seconds for its claim.
_ID_ANSWER_SECONDS = 3.0
# A large job's nodes must not all ask. Under MPI the first node's number may be any of its ranks'.
_MAX_ASKING_NODES = 8
_SQUEUE = ("squeue", "--noheader", "--states=all")  # a very short job may have ended already


def job_id(launch: Launch) -> str | None:
    """The id under which users know the job. Without an answer, array variables are taken as its own."""
    if not launch.array_id:
        return launch.job
    answer = _ask(launch, [*_SQUEUE, "--format=%i", f"--jobs={launch.job}"], _ID_ANSWER_SECONDS)
    return launch.job if answer.strip() == launch.job else launch.array_id


def find_deadline(launch: Launch) -> Deadline | None:
    """Called once, on a thread of its own."""
    find_end = {SLURM: _slurm_end, PBS: _pbs_end, LSF: _lsf_end, SGE: _sge_end}.get(launch.scheduler)
    end = find_end(launch) if find_end else None
    return Deadline(end) if end else None


def _slurm_end(launch: Launch) -> float | None:
    if end := whole_number("SLURM_JOB_END_TIME"):
        return end
    job = os.environ.get(SLURM) if launch.array_id else launch.job
    answer = _ask(launch, [*_SQUEUE, "--format=%e", f"--jobs={job}"]).strip()
    return int(answer) if answer.isdecimal() else None


def _pbs_end(launch: Launch) -> float | None:
    fields = dict(re.findall(r"^\s*(\S+) = (.*\S)", _ask(launch, ["qstat", "-f", f"{launch.job}"]), re.M))
    limit = _seconds(fields.get("Resource_List.walltime", "")) or whole_number("PBS_WALLTIME")
    if not limit:
        return None
    # PBS calls it stime and Torque start_time. Both print local time.
    with contextlib.suppress(ValueError):
        return time.mktime(time.strptime(fields.get("stime") or fields.get("start_time", ""))) + limit
    return _start(launch, _seconds(fields.get("resources_used.walltime", ""))) + limit


def _lsf_end(launch: Launch) -> float | None:
    """The answer is like `720.0/host 95 second(s)`, or `12:00:00 00:01:35` under LSB_HMS_TIME_FORMAT."""
    answer = _ask(launch, ["bjobs", "-noheader", "-o", "runtimelimit run_time", f"{launch.job}"])
    found = re.match(r"\s*(\d[\d:]*)\S*\s*([\d:]*)", answer)
    if not found:
        return None
    limit = _seconds(found[1] if found[1].count(":") == 2 else f"{found[1]}:00")  # `[hours:]minutes`
    return _start(launch, _seconds(found[2])) + limit if limit else None


def _sge_end(launch: Launch) -> float | None:
    number = f"{launch.job}".partition(".")[0]
    found = re.search(r"\bh_rt=([\d:]+)", _ask(launch, ["qstat", "-j", number]))
    limit = _seconds(found[1]) if found else None
    return _start(launch, None) + limit if limit else None


def _start(launch: Launch, elapsed_seconds: int | None) -> float:
    """The job is at least as old as its oldest process here, which a daemon may have started late."""
    return time.time() - max(elapsed_seconds or 0, time.monotonic() - launch.job_born)


def _ask(launch: Launch, command: list[str], seconds: float = _ANSWER_SECONDS) -> str:
    """The command's output, or "" if there is none in time."""
    if launch.node >= _MAX_ASKING_NODES:
        return ""
    # The user's SQUEUE_* settings could filter the job out.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    env["SLURM_TIME_FORMAT"] = "%s"
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, env=env, capture_output=True, timeout=seconds)
        return done.stdout.decode(errors="replace")
    return ""


def _seconds(span: str) -> int | None:
    """From `[[hours:]minutes:]seconds`."""
    if not re.fullmatch(r"[0-9:]+", span):
        return None
    parts = span.split(":")[::-1]
    return sum(int(part or 0) * scale for part, scale in zip(parts, (1, 60, 3600), strict=False))
