"""Jobs under a real Slurm. All are submitted at once, since they mostly wait."""

import json
import os
from types import SimpleNamespace

import pytest

from tests.support import slurm as support
from tests.support.processes import Lab, until
from watchtrain.rules.time_limit import seconds_left
from watchtrain.runs.sources import load

pytestmark = pytest.mark.skipif(bool(support.MISSING), reason=str(support.MISSING))

LOOP = """
    import os, sys, time, watchtrain
    name, steps = sys.argv[1], int(sys.argv[2])
    if name == "rank-0-only" and os.environ["SLURM_PROCID"] != "0":
        time.sleep(600)
    resumed = 1000 * int(os.environ.get("SLURM_RESTART_COUNT", 0))
    watch = watchtrain.start(name, total_steps=steps)
    for step in range(1, (3 if resumed else steps) + 1):
        time.sleep(0.1)
        watch.step(float("nan") if name == "rank-0-only" else 1 / step, step=resumed + step)
        if step == 20:
            with watch.phase("checkpoint"):
                time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def slurm():
    slurm = support.Slurm()
    yield slurm
    slurm.close()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("jobs"))
    lab.env["HOME"] = str(lab.folder)
    lab.write(LOOP)
    # As under Apptainer, each task gets a parent of its own whose environment says nothing.
    lab.write("""exec env -i sh -c 'eval "$0"; "$@"; true' "$(export -p)" "$@"\n""", "contain.sh")
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def jobs(slurm, lab):
    # A limit is in whole minutes, but a job's end may be brought forward.
    hurry = "scontrol update JobId=$SLURM_JOB_ID EndTime=now+20"
    twice = "srun python train.py first 3; srun python train.py second 3"
    side_by_side = "python train.py one 5 & python train.py two 5; wait"
    child = "python train.py child 30"
    resubmit = 'sbatch -n2 --parsable --wrap "exec python train.py resubmitted 3"'
    stop_on_nan = "WATCHTRAIN_STOP_ON=non-finite WATCHTRAIN_THRESHOLDS=stop_seconds=2"
    return SimpleNamespace(
        limited=slurm.submit(lab, f"{hurry}; srun python train.py limited 9999", "--time=1"),
        requeued=slurm.submit(lab, "srun python train.py requeued 9999", "--requeue"),
        cancelled=slurm.submit(lab, "srun python train.py cancelled 9999"),
        array=slurm.submit(lab, "python train.py element 3", "--array=4-5"),
        parent=slurm.submit(
            lab, f"sbatch --time=9 --parsable --wrap '{child}' > child-$SLURM_JOB_ID", "--array=1-2"
        ),
        from_a_task=slurm.submit(
            lab, f"srun sh -c '[ $SLURM_PROCID = 1 ] || {resubmit} > resubmitted'", "-n2"
        ),
        ranks=slurm.submit(lab, f"{twice}; {side_by_side}", "--ntasks=2"),
        contained=slurm.submit(lab, "srun sh contain.sh python train.py contained 5", "--ntasks=2"),
        stopped=slurm.submit(
            lab,
            f"{stop_on_nan} srun python train.py rank-0-only 9999",
            "-n2",
        ),
    )


def listed(lab, job):
    runs = json.loads(lab.cli("ls", "--json").stdout)
    return sorted((run for run in runs if run["job"].partition("_")[0] == job), key=lambda run: run["name"])


def world_sizes(lab, job):
    """By the run's name, what each of its ranks took for the number of ranks."""
    runs = {run["name"]: load(run["path"]) for run in listed(lab, job)}
    return {name: [rank.trainer.world_size for rank in run.current_ranks] for name, run in runs.items()}


def under_way(lab, job):
    return until(lambda: [run for run in listed(lab, job) if run["steps"]], every=0.5)[0]


def test_scancel_is_told_from_a_time_limit(slurm, lab, jobs):
    under_way(lab, jobs.cancelled)
    slurm.call("scancel", jobs.cancelled)
    slurm.wait(jobs.cancelled)
    report = lab.report(jobs.cancelled)
    assert report["run"]["state"] == "killed"
    assert [(item["kind"], item["severity"], item["message"][:31]) for item in report["findings"]] == [
        ("crash", "warning", "Stopped from outside by SIGTERM")
    ]


def test_a_requeued_job_continues_its_run(slurm, lab, jobs):
    first = under_way(lab, jobs.requeued)
    slurm.call("scontrol", "requeue", jobs.requeued)
    slurm.wait(jobs.requeued)
    assert [run["id"] for run in listed(lab, jobs.requeued)] == [first["id"]]
    run = lab.report(jobs.requeued)["run"]
    assert (run["state"], run["attempts"], run["steps"]) == ("finished", 2, 1003)


def test_each_element_of_an_array_is_a_run_under_its_own_id(slurm, lab, jobs):
    slurm.wait(jobs.array)
    assert {run["job"] for run in listed(lab, jobs.array)} == {f"{jobs.array}_4", f"{jobs.array}_5"}
    assert lab.report(f"{jobs.array}_4")["run"]["job"] == f"{jobs.array}_4"


def test_the_tasks_of_a_step_are_ranks_and_the_batch_scripts_children_are_not(slurm, lab, jobs):
    slurm.wait(jobs.ranks)
    ranks = [(run["name"], lab.report(run["id"])["run"]["ranks"]) for run in listed(lab, jobs.ranks)]
    assert ranks == [("first", 2), ("one", 1), ("second", 2), ("two", 1)]
    assert (lab.folder / f"{jobs.ranks}.out").read_text().count("with no warning") == 4


def test_a_job_that_an_arrays_task_submits_keeps_its_own_id_and_limit(slurm, lab, jobs):
    slurm.wait(jobs.parent)
    children = [path.read_text().strip() for path in lab.folder.glob("child-*")]
    assert len(children) == 2
    for child in children:
        slurm.wait(child)
        (run,) = listed(lab, child)
        assert (run["job"], run["name"]) == (child, "child")
        assert 300 < seconds_left(load(run["path"])) <= 540


def test_a_batch_script_is_no_rank_of_the_step_that_submitted_it(slurm, lab, jobs):
    slurm.wait(jobs.from_a_task)
    job = (lab.folder / "resubmitted").read_text().strip()
    slurm.wait(job)
    assert world_sizes(lab, job) == {"resubmitted": [1]}


def test_an_interactive_shell_is_no_rank_but_the_steps_that_it_starts_have_ranks(slurm, lab):
    typed = (
        "echo $SLURM_JOB_ID > shell; python train.py alone 2; srun --overlap -n3 python train.py inner 2; "
        "sbatch -n2 --parsable --wrap 'srun python train.py submitted 2' > submitted; exit\n"
    )
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    shell = lab.spawn(["srun", "-n3", "--pty", "bash", "--norc"], slurm.env, **streams)
    os.write(keyboard, typed.encode())
    shell.wait(120)
    os.close(keyboard)
    os.close(terminal)
    job, submitted = ((lab.folder / name).read_text().strip() for name in ("shell", "submitted"))
    slurm.wait(submitted)
    assert world_sizes(lab, job) == {"alone": [1], "inner": [3, 3, 3]}
    assert world_sizes(lab, submitted) == {"submitted": [2, 2]}


def test_tasks_under_a_container_runtime_are_one_run(slurm, lab, jobs):
    slurm.wait(jobs.contained)
    assert [lab.report(run["id"])["run"]["ranks"] for run in listed(lab, jobs.contained)] == [2]


def test_stop_on_also_ends_the_tasks_that_are_not_watched(slurm, lab, jobs):
    slurm.wait(jobs.stopped)
    assert "Stopped by watchtrain" in lab.report(jobs.stopped)["findings"][0]["message"]


def test_the_time_limit_is_foreseen_and_then_named_as_the_cause(slurm, lab, jobs):
    slurm.wait(jobs.limited)
    output = (lab.folder / f"{jobs.limited}.out").read_text()
    assert "warning time-limit: The job ends in" in output
    report = lab.report(jobs.limited)
    (finding,) = report["findings"]
    assert (report["run"]["state"], finding["kind"], finding["severity"]) == (
        "killed",
        "time-limit",
        "critical",
    )
    assert "before the end, at step 20" in finding["message"]
