"""The batch job that this process belongs to, by its scheduler's variables.

A job inherits the variables of the job that submitted it, so not every one that is set is its own.
"""

import os
from typing import NamedTuple

from watchtrain.common.procfs import Process

SLURM = "SLURM_JOB_ID"
PBS = "PBS_JOBID"
LSF = "LSB_JOBID"
SGE = "JOB_ID"

# The programs that start a job's processes on a node.
_DAEMONS = {"slurmstepd": SLURM, "pbs_mom": PBS, "sbatchd": LSF, "res": LSF, "sge_shepherd": SGE}


class Job(NamedTuple):
    id: str  # as the scheduler's own commands spell it
    variable: str  # the one that every process of the job inherits; it also stands for the scheduler
    cluster: str = ""
    requeues: int | None = None
    array_id: str = ""  # the better-known id of this job, unless it was inherited; only Slurm can say


def whole_number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and len(value) < 16 else None


def detect_job() -> Job | None:
    """Where several schedulers' variables are set, the one whose daemon started this process counts."""
    jobs = {job.variable: job for job in (_slurm(), _pbs(), _lsf(), _sge()) if job}
    if len(jobs) > 1:
        for ancestor in Process(os.getpid()).ancestors():
            if job := jobs.get(_DAEMONS.get(ancestor.name, "")):
                return job
    return next(iter(jobs.values()), None)


def granted_memory_bytes() -> int | None:
    """What Slurm has given the job on this node. Its variables count MiB, and 0 means all there is."""
    mebibytes = (
        whole_number("SLURM_MEM_PER_NODE")
        or (whole_number("SLURM_MEM_PER_CPU") or 0) * (whole_number("SLURM_CPUS_ON_NODE") or 0)
        or (whole_number("SLURM_MEM_PER_GPU") or 0) * (whole_number("SLURM_GPUS_ON_NODE") or 0)
    )
    return mebibytes * 2**20 if mebibytes and SLURM in os.environ else None


def _slurm() -> Job | None:
    number = os.environ.get(SLURM)
    if not number:
        return None
    cluster = os.environ.get("SLURM_CLUSTER_NAME", "")
    job = Job(number, SLURM, cluster, whole_number("SLURM_RESTART_COUNT") or 0)
    index = whole_number("SLURM_ARRAY_TASK_ID")
    if index is None:
        return job
    array = os.environ.get("SLURM_ARRAY_JOB_ID") or number
    if array == number:  # one task of each array keeps the array's number
        return job._replace(id=f"{array}_{index}")
    return job._replace(array_id=f"{array}_{index}")


def _pbs() -> Job | None:
    """An array task's index is part of its id. PBS_ARRAY_INDEX may be the submitting job's."""
    name = os.environ.get(PBS)
    return Job(name, PBS) if name else None


def _lsf() -> Job | None:
    """LSF sets the index anew for every job, to 0 outside arrays."""
    number = os.environ.get(LSF)
    index = whole_number("LSB_JOBINDEX")
    return Job(f"{number}[{index}]" if index else number, LSF) if number else None


def _sge() -> Job | None:
    """SGE sets the index anew for every job, to `undefined` outside arrays."""
    number = os.environ.get(SGE)
    # JOB_ID alone is any CI system's.
    if not number or ("SGE_TASK_ID" not in os.environ and "SGE_ROOT" not in os.environ):
        return None
    index = whole_number("SGE_TASK_ID")
    return Job(f"{number}.{index}" if index else number, SGE, os.environ.get("SGE_CLUSTER_NAME", ""))
