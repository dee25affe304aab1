import time

import pytest

from watchtrain.collector.deadline import find_deadline
from watchtrain.records.launch import Launch


@pytest.mark.parametrize(
    ("env", "command", "answer", "seconds"),
    [
        ({"PBS_JOBID": "1.head", "PBS_WALLTIME": "7200"}, "qstat", "", 7200),
        ({"PBS_JOBID": "1.head"}, "qstat", "    Resource_List.walltime = 48:00:30", 172_830),
        ({"LSB_JOBID": "1"}, "bjobs", "90.0/host", 5400),
        ({"LSB_JOBID": "1"}, "bjobs", "-", None),
        ({"JOB_ID": "1", "SGE_TASK_ID": "2"}, "qstat", "hard resource_list:  h_vmem=4G,h_rt=3600", 3600),
        ({"SLURM_JOB_ID": "1"}, "squeue", "NONE", None),
        ({"SLURM_JOB_ID": "1"}, "another", "", None),
    ],
)
def test_the_limit_counts_from_the_jobs_start(env, command, answer, seconds, tmp_path, monkeypatch):
    (tmp_path / command).write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / command).chmod(0o755)
    for name, value in (env | {"PATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    began = time.time() - 1000
    deadline = find_deadline(Launch("", job_born=time.monotonic() - 1000))
    assert (deadline and deadline.time - began) == (seconds and pytest.approx(seconds, abs=5))


def test_a_slurm_that_gives_the_end_is_not_asked(monkeypatch):
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_JOB_END_TIME": "1900000000", "PATH": ""}.items():
        monkeypatch.setenv(name, value)
    assert find_deadline(Launch("")).time == 1_900_000_000
