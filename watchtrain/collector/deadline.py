"""When the scheduler will end the job. It is asked once at most, so a later extension is not seen."""

import contextlib
import os
import re
import subprocess
import time

from watchtrain.common.batch_jobs import detect_job, whole_number
from watchtrain.records.launch import Launch
from watchtrain.records.lifecycle import Deadline

_ANSWER_SECONDS = 60.0
# A large job's nodes must not all ask. Under MPI the first node's number may be any of its ranks'.
_ASKING_NODES = 8
# By the variable that names the job: the command, and where its answer has the limit.
_QUESTIONS = {
    "SLURM_JOB_ID": (("squeue", "--noheader", "--format=%e", "--jobs"), r"^\s*(\d+)\s*$"),
    "PBS_JOBID": (("qstat", "-f"), r"Resource_List\.walltime = ([\d:]+)"),
    "LSB_JOBID": (("bjobs", "-noheader", "-o", "runtimelimit"), r"^\s*(\d+)"),
    "JOB_ID": (("qstat", "-j"), r"\bh_rt=([\d:]+)"),
}


def find_deadline(launch: Launch) -> Deadline | None:
    """Called once, on a thread of its own."""
    job = detect_job()
    if job is None:
        return None
    if end := whole_number("SLURM_JOB_END_TIME"):
        return Deadline(end)
    seconds = whole_number("PBS_WALLTIME")
    if seconds is None and launch.node < _ASKING_NODES:
        command, pattern = _QUESTIONS[job.variable]
        name = job.id.partition(".")[0] if job.variable == "JOB_ID" else job.id
        if found := re.search(pattern, _answer([*command, name]), re.MULTILINE):
            seconds = _seconds(found[1]) * (60 if job.variable == "LSB_JOBID" else 1)
    if not seconds:
        return None
    # Slurm says when the job ends, and the others how long it was given.
    began = 0.0 if job.variable == "SLURM_JOB_ID" else time.time() - (time.monotonic() - launch.job_born)
    return Deadline(began + seconds)


def _answer(command: list[str]) -> str:
    # The user's SQUEUE_* settings could filter the job out.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    env["SLURM_TIME_FORMAT"] = "%s"
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, env=env, capture_output=True, timeout=_ANSWER_SECONDS).stdout.decode(
            errors="replace"
        )
    return ""


def _seconds(span: str) -> int:
    """From `[[hours:]minutes:]seconds`."""
    parts = span.split(":")[::-1]
    return sum(int(part or 0) * scale for part, scale in zip(parts, (1, 60, 3600), strict=False))
