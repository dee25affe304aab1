"""The batch job that this process belongs to, by its scheduler's variables."""

import os
from typing import NamedTuple


class Job(NamedTuple):
    id: str  # as the scheduler's own commands spell it
    variable: str  # the one that every process of the job inherits
    cluster: str = ""
    requeues: int | None = None


def whole_number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and len(value) < 16 else None


def detect_job() -> Job | None:
    env = os.environ
    if job := env.get("SLURM_JOB_ID"):
        array, index = env.get("SLURM_ARRAY_JOB_ID"), whole_number("SLURM_ARRAY_TASK_ID")
        job = job if index is None else f"{array or job}_{index}"
        return Job(
            job, "SLURM_JOB_ID", env.get("SLURM_CLUSTER_NAME", ""), whole_number("SLURM_RESTART_COUNT") or 0
        )
    if job := env.get("PBS_JOBID"):
        number, dot, server = job.partition(".")
        element = env.get("PBS_ARRAY_INDEX") or env.get("PBS_ARRAYID")
        return Job(f"{number}[{element}]{dot}{server}" if element and "[" not in job else job, "PBS_JOBID")
    if job := env.get("LSB_JOBID"):
        index = whole_number("LSB_JOBINDEX")
        return Job(f"{job}[{index}]" if index else job, "LSB_JOBID")
    # JOB_ID alone is any CI system's.
    if (job := env.get("JOB_ID")) and ("SGE_TASK_ID" in env or "SGE_ROOT" in env):
        index = whole_number("SGE_TASK_ID")
        return Job(f"{job}.{index}" if index else job, "JOB_ID", env.get("SGE_CLUSTER_NAME", ""))
    return None
