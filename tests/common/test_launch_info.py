"""Which processes form one run, with real launchers where they are installed."""

import importlib.metadata
import os
import shutil
import sys

import pytest

from tests.support.processes import until
from watchtrain.common.batch_jobs import detect_job
from watchtrain.runs.catalog import local_runs
from watchtrain.runs.sources import load

SCRIPT = """
    import os, sys, time, watchtrain
    for start in range(2 if "twice" in sys.argv else 1):
        watch = watchtrain.start()
        watch.step(1.0)
        while "wait" in sys.argv and not os.path.exists("go"):
            time.sleep(0.02)
    if "fail" in sys.argv or ("fail-once" in sys.argv and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"):
        raise ValueError
"""
# What torchrun's agent does for one node, without the seconds that importing torch takes.
AGENT = """
    import os, subprocess, sys
    node, nodes, per_node = map(int, sys.argv[1:4])
    env = dict(TORCHELASTIC_RUN_ID="none", MASTER_ADDR="head", MASTER_PORT="29500", GROUP_RANK=node,
               WORLD_SIZE=nodes * per_node, LOCAL_WORLD_SIZE=per_node, TORCHELASTIC_RESTART_COUNT=0)
    ranks = [env | dict(RANK=node * per_node + local, LOCAL_RANK=local) for local in range(per_node)]
    envs = [os.environ | {name: str(value) for name, value in rank.items()} for rank in ranks]
    for worker in [subprocess.Popen(sys.argv[4:], env=env) for env in envs]:
        worker.wait()
"""
TRAIN = [sys.executable, "train.py"]


@pytest.fixture(autouse=True)
def scripts(lab):
    lab.write(SCRIPT)
    lab.write(AGENT, "agent.py")


def shapes(lab):
    """Each run's ranks and its number of nodes, oldest first."""
    until(lambda: not lab.collectors())
    runs = [load(summary.path) for summary in local_runs()[::-1]]
    return [([rank.number for rank in run.current_ranks], len(run.hosts)) for run in runs]


def launch(lab, nodes, per_node, command=TRAIN, env=None, only=None):
    numbers = range(nodes) if only is None else only
    return [lab.spawn([sys.executable, "agent.py", node, nodes, per_node, *command], env) for node in numbers]


def finish(processes):
    for process in processes:
        process.communicate()


def test_two_launches_with_the_same_port_and_run_id_are_two_runs(lab):
    for _ in range(2):
        finish(launch(lab, 2, 2))
    assert shapes(lab) == [([0, 1, 2, 3], 2)] * 2
    assert {path.stat().st_mode & 0o77 for path in lab.runs.rglob("*")} == {0}


def test_a_node_that_missed_one_launch_joins_the_next_and_not_that_one(lab):
    finish(launch(lab, 2, 1, only=[0]))
    until(lambda: not lab.collectors())
    for claim in lab.runs.glob("*/*.claim"):
        os.utime(claim, (0, claim.stat().st_mtime - 60))
    late = launch(lab, 2, 1, [*TRAIN, "wait"], only=[1])
    until(lambda: len(local_runs()) == 2)
    finish(launch(lab, 2, 1, only=[0]))
    (lab.folder / "go").touch()
    finish(late)
    assert shapes(lab) == [([0], 1), ([0, 1], 2)]


def test_two_jobs_at_once_with_the_same_address_are_two_runs(lab):
    finish([agent for job in "12" for agent in launch(lab, 2, 1, env={"LSB_JOBID": job})])
    assert shapes(lab) == [([0, 1], 2)] * 2


def test_each_start_and_each_script_under_one_launcher_is_a_run(lab):
    finish(launch(lab, 1, 2, ["sh", "-c", "python train.py twice; python train.py; true"]))
    assert shapes(lab) == [([0, 1], 1)] * 3


def test_a_child_of_a_rank_is_not_that_rank(lab):
    lab.write("""
        import os, subprocess, sys, watchtrain
        watchtrain.start().step(1.0)
        if os.environ["RANK"] == "0" and "child" not in sys.argv:
            subprocess.run([sys.executable, *sys.argv, "child"])
    """)
    finish(launch(lab, 1, 2))
    assert sorted(shapes(lab)) == [([0], 1), ([0, 1], 1)]


@pytest.mark.parametrize(
    "inherited",
    [
        {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "head", "MASTER_PORT": "1"},
        {"SLURM_JOB_ID": "5", "SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "4294967290"},
    ],
)
def test_tasks_that_only_inherit_a_rank_stay_apart(lab, inherited):
    tasks = [lab.spawn([*TRAIN, "wait"], inherited | {"SLURM_JOB_END_TIME": "9999999999"}) for _ in range(2)]
    until(lambda: len(local_runs()) == 2)
    (lab.folder / "go").touch()
    finish(tasks)
    assert shapes(lab) == [([0], 1)] * 2


def test_a_collector_that_is_started_again_keeps_its_run(lab):
    agents = launch(lab, 2, 1, [*TRAIN, "wait"])
    until(lambda: len(list(lab.runs.glob("*/*.json"))) == 2)
    for collector in lab.collectors():
        collector.kill()
    until(lambda: len(list(lab.runs.glob("*/*.json"))) == 4)
    (lab.folder / "go").touch()
    finish(agents)
    assert shapes(lab) == [([0, 1], 2)]
    assert lab.report()["run"]["attempts"] == 1


def test_a_requeue_continues_the_run_that_it_repeats(lab):
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": "9999999999"}
    lab.call([*TRAIN, "--lr=1", "fail"], env=job, status=1)
    lab.call([*TRAIN, "--lr=2", "fail"], env=job, status=1)
    lab.call([*TRAIN, "--lr=1", "fail"], env=job | {"SLURM_RESTART_COUNT": "1"}, status=1)
    lab.call([*TRAIN, "--lr=2", "--resume"], env=job | {"SLURM_RESTART_COUNT": "1"})
    lives = [load(summary.path).lead.attempts for summary in local_runs()]
    commands = sorted([trainer.command[1] for trainer, _ in life] for life in lives)
    assert commands == [["--lr=1", "--lr=1"], ["--lr=2", "--lr=2"]]


def test_a_scheduler_that_counts_no_requeues_has_them_told_from_a_second_script(lab):
    job = {"PBS_JOBID": "9.server", "PBS_WALLTIME": "9999"}
    lab.call(["sh", "-c", "python train.py fail; python train.py fail; true"], env=job)
    assert len(shapes(lab)) == 2
    lab.call([*TRAIN, "fail"], env=job, status=1)
    assert len(shapes(lab)) == 2
    assert lab.report("9")["run"]["attempts"] == 2


@pytest.mark.skipif(
    importlib.metadata.version("torch").startswith("2.3.0"),
    reason="this torchrun cannot restart its ranks, watched or not: it ends in RendezvousClosedError",
)
def test_torchrun_restarting_its_ranks_continues_the_run(lab):
    lab.call(["torchrun", "--standalone", "--nproc-per-node=2", "--max-restarts=1", "train.py", "fail-once"])
    assert shapes(lab) == [([0, 1], 1)]
    report = lab.report()
    assert (report["run"]["state"], report["run"]["attempts"]) == ("finished", 2)
    assert [(item["kind"], item["active"]) for item in report["findings"]] == [("crash", False)]


def test_spawned_ranks_and_those_known_only_to_torch_distributed(lab):
    lab.train(
        """
        import multiprocessing, torch.distributed as dist, torch.multiprocessing as mp, watchtrain

        def work(rank, store):
            if store:
                dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
            watchtrain.start().step(1.0)
            if store:
                dist.barrier()

        mp.start_processes(work, (None,), 2, start_method="fork")
        mp.start_processes(work, (STORE + "1",), 2, start_method="fork")
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=work, args=(n, STORE + "2")) for n in (1, 0)]
        [rank.start() for rank in ranks], [rank.join() for rank in ranks]
    """.replace("STORE", repr(str(lab.folder / "store")))
    )
    assert shapes(lab) == [([0, 1], 1)] * 3


def test_a_process_that_is_the_agent_of_two_launches_makes_two_runs(lab):
    lab.train("""
        import uuid, watchtrain
        from torch.distributed.launcher import LaunchConfig, elastic_launch

        def work():
            watchtrain.start().step(1.0)

        for _ in range(2):
            settings = dict(rdzv_backend="c10d", rdzv_endpoint="127.0.0.1:0", run_id=str(uuid.uuid4()))
            elastic_launch(LaunchConfig(1, 1, 2, start_method="fork", max_restarts=0, **settings), work)()
    """)
    assert shapes(lab) == [([0, 1], 1)] * 2


def test_lightnings_first_rank_may_start_before_it_launches_the_others(lab):
    lab.train("""
        import watchtrain
        watch = watchtrain.start()
        from lightning.fabric import Fabric
        fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
        fabric.launch()
        watch.step(1.0)
        fabric.barrier()
    """)
    assert shapes(lab) == [([0, 1], 1)]


@pytest.mark.parametrize("command", [TRAIN, ["sh", "-c", "python train.py; true"]], ids=["script", "wrapper"])
@pytest.mark.parametrize("nodes", [1, 2])
def test_deepspeeds_ranks_are_one_run_with_a_collector_on_each_node(lab, nodes, command):
    agent = AGENT.replace('TORCHELASTIC_RUN_ID="none"', "CROSS_SIZE=nodes").replace(
        "GROUP_RANK", "CROSS_RANK"
    )
    lab.write(agent.replace("LOCAL_WORLD_SIZE", "LOCAL_SIZE"), "agent.py")
    finish(launch(lab, nodes, 2, command))
    assert shapes(lab) == [(list(range(2 * nodes)), nodes)]


def test_ray_trains_sibling_workers_are_one_run_for_each_trainer(lab):
    lab.write("""
        import os, sys, watchtrain
        port, rank = sys.argv[1:]
        os.environ.update(RANK=rank, LOCAL_RANK=rank, NODE_RANK="0", WORLD_SIZE="3", LOCAL_WORLD_SIZE="3")
        os.environ.update(MASTER_ADDR="10.0.0.1", MASTER_PORT=port)
        watchtrain.start().step(1.0)
        print(flush=True)
        input()
    """)
    workers = [lab.spawn([*TRAIN, port, rank]) for port in (1, 2) for rank in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    finish(workers)
    assert shapes(lab) == [([0, 1, 2], 1)] * 2


def test_a_master_that_calls_itself_localhost_meets_the_workers_that_call_it_by_name(lab):
    pods = [
        lab.spawn(
            TRAIN, {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": master, "MASTER_PORT": "23456"}
        )
        for rank, master in enumerate(["localhost", os.uname().nodename])
    ]
    finish(pods)
    assert shapes(lab) == [([0, 1], 2)]


@pytest.mark.parametrize(
    ("daemon", "job"), [("pbs_mom", "2.head"), ("res", "3"), ("sge_shepherd", "4"), ("slurmstepd", "1")]
)
def test_of_several_schedulers_variables_those_of_the_daemon_above_count(lab, daemon, job):
    (lab.folder / daemon).symlink_to(shutil.which("sh"))
    jobs = {"SLURM_JOB_ID": "1", "PBS_JOBID": "2.head", "LSB_JOBID": "3", "JOB_ID": "4", "SGE_ROOT": "/"}
    asking = "from watchtrain.common.batch_jobs import detect_job; print(detect_job().id)"
    assert lab.call([f"./{daemon}", "-c", f"python -c '{asking}'; true"], env=jobs).stdout.strip() == job


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun(lab):
    for _ in range(2):
        lab.call(["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *TRAIN])
    assert shapes(lab) == [([0, 1], 1)] * 2


@pytest.mark.parametrize(
    ("env", "job"),
    [
        ({"SLURM_JOB_ID": "10", "SLURM_ARRAY_JOB_ID": "10", "SLURM_ARRAY_TASK_ID": "0"}, "10_0"),
        ({"PBS_JOBID": "12[3].head", "PBS_ARRAY_INDEX": "3"}, "12[3].head"),
        ({"PBS_JOBID": "12.head", "PBS_ARRAY_INDEX": "3"}, "12.head"),
        ({"LSB_JOBID": "12", "LSB_JOBINDEX": "0"}, "12"),
        ({"LSB_JOBID": "12", "LSB_JOBINDEX": "3"}, "12[3]"),
        ({"JOB_ID": "12", "SGE_TASK_ID": "undefined"}, "12"),
        ({"JOB_ID": "12", "SGE_TASK_ID": "3"}, "12.3"),
        ({"JOB_ID": "a build server's"}, None),
    ],
)
def test_job_ids_are_spelt_as_their_scheduler_does(env, job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", env)
        found = detect_job()
    assert (found and found.id) == job
