import time

import pytest

from watchtrain.collector.deadline import find_deadline, job_id
from watchtrain.common.batch_jobs import LSF, PBS, SGE, SLURM
from watchtrain.records.launch import Launch

COMMANDS = {SLURM: "squeue", PBS: "qstat", LSF: "bjobs", SGE: "qstat"}
WALLTIME = "    Resource_List.walltime = 12:00:00\n"


@pytest.fixture
def answering(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(scheduler, answer):
        path = tmp_path / COMMANDS[scheduler]
        path.write_text(f"#!/bin/sh\necho '{answer}'\n")
        path.chmod(0o755)

    return write


def seconds_left(scheduler):
    """For a rank whose oldest ancestor in the job is 1,000 s old."""
    deadline = find_deadline(Launch("", job="1", job_born=time.monotonic() - 1000, scheduler=scheduler))
    return deadline and pytest.approx(deadline.time - time.time(), abs=20)


@pytest.mark.parametrize(
    ("scheduler", "answer", "seconds"),
    [
        (PBS, "    Resource_List.walltime = 48:00:30", 171_830),
        (PBS, f"    resources_used.walltime = 11:30:00\n{WALLTIME}", 1800),
        (PBS, "", None),
        (LSF, "90.0/host 0 second(s)", 4400),
        (LSF, "720.0/host 41400 second(s)", 1800),
        (LSF, "12:00:00", 42_200),
        (LSF, "12:00:00 11:30:00", 1800),
        (LSF, "12:30/host -", 44_000),
        (LSF, "- 95 second(s)", None),
        (SGE, "hard resource_list:  h_vmem=4G,h_rt=3600", 2600),
        (SGE, "hard resource_list:  h_rt=1:00:00", 2600),
        (SLURM, "NONE", None),
    ],
)
def test_the_limit_counts_from_the_jobs_start(scheduler, answer, seconds, answering):
    answering(scheduler, answer)
    assert seconds_left(scheduler) == seconds


@pytest.mark.parametrize("field", ["stime", "start_time"])
def test_pbs_knows_when_the_job_began_better_than_a_rank_that_was_started_late(answering, field):
    answering(PBS, f"Job Id: 1.head\n{WALLTIME}    {field} = {time.ctime(time.time() - 41_400)}")
    assert seconds_left(PBS) == 1800


def test_each_scheduler_reads_only_its_own_variables_and_needs_no_command(answering, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 500))
    monkeypatch.setenv("PBS_WALLTIME", "7200")
    assert [seconds_left(scheduler) for scheduler in (SLURM, PBS, LSF)] == [500, 6200, None]


@pytest.mark.parametrize(("answer", "job"), [("6", "6"), ("5_3", "5_3"), ("", "5_3")])
def test_array_variables_count_unless_slurm_says_that_the_job_is_no_task(answering, answer, job):
    answering(SLURM, answer)
    assert job_id(Launch("", job="6", array_id="5_3")) == job
