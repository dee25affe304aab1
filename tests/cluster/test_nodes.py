"""Hosts that share nothing but files and a wire, and whose clocks are hours apart."""

import json
import re
import sys

import pytest

from tests.support.nodes import Node, let_time_pass, why_missing
from tests.support.processes import WATCHTRAIN, until
from watchtrain.runs.follower import Follower
from watchtrain.runs.sources import open_feed

pytestmark = pytest.mark.skipif(bool(why_missing()), reason=str(why_missing()))

LOOP = """
    import os, time, watchtrain
    watch = watchtrain.start("loop")
    rank = os.environ.get("RANK")
    loss = 1.0
    while not os.path.exists("done"):
        time.sleep(0.02)
        loss *= 0.999
        watch.step(float("nan") if os.path.exists(f"nan{rank}") else loss)
        if os.path.exists(f"raise{rank}"):
            raise ValueError("only here")
"""

GLOO = """
    import itertools, os, time, torch, torch.distributed as dist, watchtrain
    dist.init_process_group("gloo")
    watch = watchtrain.start("gloo", thresholds={"stall_seconds": 3, "stall_stop_seconds": 6})
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))

    def batches():
        while True:
            if dist.get_rank() == 1:
                time.sleep(0.05)  # slow
                if os.path.exists("hang"):
                    time.sleep(600)  # stuck
            yield torch.randn(4, 8)

    for batch in watch.wrap(batches()):
        loss = model(batch).square().mean()
        loss.backward()
        watch.step(loss)
"""


@pytest.fixture
def nodes(lab):
    lab.env["HOME"] = str(lab.folder)
    return Node(lab, "node0", -3 * 3600), Node(lab, "node1", 5 * 3600)


def start_ranks(lab, nodes, **env):
    script = lab.write(LOOP)
    env |= {"WORLD_SIZE": "2", "MASTER_ADDR": "node0", "MASTER_PORT": "29500"}
    ranks = [
        node.spawn([sys.executable, script], env | {"RANK": str(rank)}) for rank, node in enumerate(nodes)
    ]
    follower = Follower(until(lambda: list(lab.runs.glob("*/*.json")) and open_feed(None)))
    until(
        lambda: follower.refresh() and [rank.step > 10 for rank in follower.run.current_ranks] == [True] * 2
    )
    return ranks, follower


def said(processes):
    return [
        line
        for process in processes
        for line in process.communicate()[1].splitlines()
        if "watchtrain:" in line
    ]


def test_a_login_node_follows_and_takes_stacks_through_files_alone(lab, nodes):
    ranks, follower = start_ranks(lab, nodes, SLURM_JOB_ID="81723", SLURM_JOB_END_TIME="9999999999")
    tail = lab.spawn([*WATCHTRAIN, "tail", "81723"])
    assert "loop  step" in tail.stdout.readline()
    stacks = lab.cli("stack", "81723").stdout
    assert "ranks 0-1" in stacks or ("rank 0" in stacks and "rank 1" in stacks)
    assert "time.sleep(" in stacks
    assert "did not answer" not in stacks
    assert lab.cli("rm", "81723", status=2).stderr.endswith("is still running\n")
    until(lambda: follower.refresh() and follower.run.age_seconds < 2)

    (lab.folder / "done").touch()
    where, verdict = said(ranks)
    assert "this run is stored in" in where
    assert "with no warning" in verdict
    assert "with no warning" in tail.communicate()[0].splitlines()[-1]
    assert lab.report()["run"]["hosts"] == ["node0", "node1"]
    until(lambda: not lab.collectors() or all(one.status() == "zombie" for one in lab.collectors()))
    lab.cli("rm", "81723")
    assert not list(lab.runs.iterdir())


def test_a_node_that_goes_without_a_word_is_lost_and_the_next_one_says_so(lab, nodes):
    ranks, _ = start_ranks(lab, nodes)
    nodes[0].pull_the_plug()
    let_time_pass(lab.runs, "*/0000-00000-*.wt", 60)
    assert re.search("Rank 0 on node0: Lost after step .* no news from node0", ranks[1].stderr.readline())
    nodes[1].pull_the_plug()
    let_time_pass(lab.runs, "*/0000-00001-*.wt", 40)
    report = lab.report()
    assert report["run"]["state"] == "lost"
    assert " lost " in lab.cli("ls").stdout


def test_a_finding_on_any_node_is_one_line_and_stops_them_all(lab, nodes):
    ranks, _ = start_ranks(
        lab, nodes, WATCHTRAIN_STOP_ON="non-finite", WATCHTRAIN_THRESHOLDS="stop_seconds=2"
    )
    (lab.folder / "nan1").touch()
    lines = said(ranks)
    assert sum(line.startswith("watchtrain: critical non-finite") for line in lines) == 1
    assert sum("stopping the job" in line for line in lines) == 1
    assert [rank.ending.signal for rank in lab.load().current_ranks] == ["SIGTERM"] * 2


def test_a_crash_on_another_node_is_told_once_and_is_the_verdict(lab, nodes):
    ranks, _ = start_ranks(lab, nodes, WATCHTRAIN_STOP_ON="crash")
    (lab.folder / "raise1").touch()
    lines = said(ranks)
    assert sum(line.startswith("watchtrain: critical crash") for line in lines) == 1
    assert sum(line.startswith("watchtrain: loop failed") for line in lines) == 1
    assert lab.finding("crash")["message"].startswith("Rank 1 on node1: ValueError: only here")


def test_gloo_ranks_on_two_hosts_name_their_straggler_and_then_the_one_that_hangs(lab, nodes):
    nodes[0].connect(nodes[1])
    script = lab.write(GLOO)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=10.0.0.1"]
    agents = [
        node.spawn(
            [*launch, f"--node-rank={number}", "--max-restarts=3", script], {"WATCHTRAIN_STOP_ON": "stall"}
        )
        for number, node in enumerate(nodes)
    ]
    straggler = lab.finding("straggler")
    assert straggler["message"].startswith("Rank 1 on node1 is slow in data loading")
    assert straggler["where"].endswith("train.py:10")

    (lab.folder / "hang").touch()
    lines = said(agents)
    report = lab.report()
    assert (report["run"]["ranks"], report["run"]["attempts"]) == (2, 1)
    stop, stall = report["findings"][:2]
    assert "as stop_on asks, because of stall" in stop["message"]
    assert (stall["kind"], stall["rank"], stall["where"][-11:]) == ("stall", 1, "train.py:12")
    assert [
        sum(f"watchtrain: {kind}" in line for line in lines)
        for kind in ("warning straggler", "critical stall")
    ] == [1, 1]


def start_as_deepspeed_does(lab, nodes, launcher):
    """It reaches even its own host by ssh, and passes on only the PYTHON variables."""
    save = "env | grep ^PYTHON > draft; mv draft settings; read line"
    launcher.spawn([*WATCHTRAIN, "run", "--on-finding", "cat >> found", "--", "sh", "-c", save])
    until((lab.folder / "settings").exists)
    passed_on = dict(line.split("=", 1) for line in (lab.folder / "settings").read_text().splitlines())
    return start_ranks(lab, nodes, **passed_on)[0]


def test_the_launchers_host_runs_on_finding_for_a_node_that_it_does_not_reach(lab, nodes):
    ranks = start_as_deepspeed_does(lab, nodes, nodes[0])
    (lab.folder / "raise1").touch()
    found = lab.folder / "found"
    until(lambda: found.exists() and found.read_text())
    (lab.folder / "done").touch()
    assert "cannot reach" not in "".join(rank.communicate()[1] for rank in ranks)
    (finding,) = map(json.loads, found.read_text().splitlines())
    assert "only here" in finding["message"]


def test_a_launcher_that_is_not_on_the_first_host_is_told_so_once(lab, nodes):
    ranks = start_as_deepspeed_does(lab, nodes, nodes[1])
    (lab.folder / "done").touch()
    assert "".join(rank.communicate()[1] for rank in ranks).count("start watchtrain run on node0") == 1
