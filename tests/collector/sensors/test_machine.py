"""Against /proc and cgroup trees made of plain files."""

import math
import os
import shutil

import pytest

from watchtrain.collector.sensors.machine import Machine
from watchtrain.records.hardware import HOST_COLUMNS

GIB = 2**30
PID = os.getpid()
NO_LIMIT = 9223372036854771712


class Tree:
    def __init__(self, folder):
        self.folder = folder
        self.write("proc", meminfo=f"MemTotal: {64 * 2**20} kB\nMemFree: 1 kB\nMemAvailable: {50 * 2**20} kB")
        self.machine = Machine(str(folder / "proc"))

    def write(self, place, **files):
        (self.folder / place).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.folder / place / name.replace("__", ".")).write_text(f"{text}\n")

    def join(self, membership, *mounts):
        """A mount is its root, its point, and its kind with its options."""
        lines = [
            f"30 25 0:26 {root} {self.folder}/{point} rw shared:4 - {kind}" for root, point, kind in mounts
        ]
        self.write("proc/self", mountinfo="\n".join(["22 1 8:1 / / rw - ext4 /dev/sda rw", *lines]))
        self.write(f"proc/{PID}", cgroup=membership)

    def read(self):
        return dict(zip(HOST_COLUMNS[1:], self.machine.read([PID], 3 * GIB, 1.5), strict=True))

    def memory(self):
        row = self.read()
        return tuple(row[f"memory_{name}bytes"] / GIB for name in ("", "limit_", "free_"))


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def stat_v2(anon, shmem=0):
    return f"anon {anon * GIB}\nfile {9 * GIB}\nshmem {shmem * GIB}\nanon_thp {GIB}\nsec_pagetables 7"


@pytest.fixture
def slurm_v2(tree):
    tree.join("0::/job/step/task", ("/", "cg", "cgroup2 cgroup2 rw"))
    events = "oom 4\noom_kill 2\noom_group_kill 0"
    tree.write("cg/job", memory__max=16 * GIB, memory__stat=stat_v2(13), cpu__max="50000 100000")
    tree.write("cg/job/step", memory__max=12 * GIB, memory__stat=stat_v2(4, 1), memory__events=events)
    tree.write("cg/job/step/task", memory__max="max", memory__events=events, cpu__max="max 100000")
    return tree


def test_v2_limits_are_found_above_the_process_and_the_page_cache_is_left_out(slurm_v2):
    assert slurm_v2.memory() == (5, 12, 3)  # another step holds most of the job's limit
    assert slurm_v2.read()["cpu_limit_cores"] == 0.5


def test_only_a_new_oom_kill_counts_even_when_the_tasks_group_is_gone(slurm_v2):
    slurm_v2.read()
    assert not slurm_v2.machine.recent_oom_kill()
    shutil.rmtree(slurm_v2.folder / "cg/job/step/task")
    slurm_v2.write("cg/job/step", memory__events="oom 5\noom_kill 3")
    assert slurm_v2.machine.recent_oom_kill()


def test_v1_in_a_container_sees_a_limit_on_a_hidden_group_above(tree):
    tree.join(
        "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
        ("/docker/abc", r"my\040memory", "cgroup cgroup rw,memory"),
        ("/docker/abc", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    )
    stat = f"rss 1\nhierarchical_memory_limit {8 * GIB}\ntotal_cache {5 * GIB}\ntotal_rss {2 * GIB}\n"
    stat += f"total_rss_huge {GIB}\ntotal_shmem {GIB}"
    tree.write("my memory", memory__limit_in_bytes=NO_LIMIT, memory__stat=stat)
    tree.write("cpu", cpu__cfs_quota_us=75000, cpu__cfs_period_us=100000)
    assert (tree.memory(), tree.read()["cpu_limit_cores"]) == ((3, 8, 5), 0.75)


def test_without_a_limit_the_runs_own_use_stands_against_the_machine(tree):
    tree.join("0::/user", ("/", "cg", "cgroup2 cgroup2 rw"))
    tree.write("cg/user", memory__max=100 * GIB, memory__stat=stat_v2(10))
    assert tree.memory() == (3, 64, 50)
    assert tree.read()["cpu_limit_cores"] == len(os.sched_getaffinity(0))


@pytest.mark.parametrize("group", ["/", "/../task_1"], ids=["the first task", "a task that joined it"])
def test_under_enroot_the_limit_is_on_a_group_above_the_namespace(tree, group):
    tree.join(f"0::{group}", ("/..", "cg", "cgroup2 cgroup2 ro"))
    tree.write("cg", memory__max=12 * GIB, memory__stat=stat_v2(4), memory__events="oom_kill 0")
    assert tree.memory() == (4, 12, 8)
    tree.write("cg", memory__events="oom_kill 1")
    assert tree.machine.recent_oom_kill()


def test_a_group_whose_name_the_namespace_hides_is_found_by_its_members(tree):
    tree.join("0::/", ("/../..", "cg", "cgroup2 cgroup2 ro"))
    for job, limit, member in (("a", 2, PID + 1), ("b", 12, PID), ("c", 3, f"{PID}0")):
        tree.write(f"cg/{job}", memory__max=limit * GIB, memory__stat=stat_v2(1))
        tree.write(f"cg/{job}/task", cgroup__procs=member)
    assert tree.memory() == (1, 12, 11)


@pytest.mark.parametrize(
    ("variables", "memory"),
    [
        ({"SLURM_MEM_PER_NODE": "8192"}, (3, 8, 5)),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "4"}, (3, 8, 5)),
        ({"SLURM_MEM_PER_GPU": "4096", "SLURM_GPUS_ON_NODE": "2"}, (3, 8, 5)),
        ({"SLURM_MEM_PER_NODE": "0"}, (3, 64, 50)),
        ({"SLURM_MEM_PER_NODE": "1024"}, (3, 64, 50)),
    ],
    ids=["node", "cpu", "gpu", "all of the node", "not enforced"],
)
def test_slurms_grant_is_the_limit_where_no_group_shows_one(tmp_path, monkeypatch, variables, memory):
    for name, value in (variables | {"SLURM_JOB_ID": "1"}).items():
        monkeypatch.setenv(name, value)
    assert Tree(tmp_path).memory() == memory


def test_without_proc_psutil_tells_the_machines_memory(tmp_path):
    used, limit, *_, free = Machine(str(tmp_path)).read([PID], 5.0, math.nan)
    assert used == 5
    assert 0 < free <= limit
