"""Claims that race, as those of a large job's nodes do."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from watchtrain.collector.run_claims import claim_run
from watchtrain.records.launch import Launch


def nodes(count, group, requeues=0):
    now = time.monotonic()
    common = Launch(
        "",
        job="1",
        run_key="f",
        launch_key=group,
        requeues=requeues,
        command=group,
        started=now,
        rank_born=now,
    )
    return [
        common._replace(collector_key=f"{group}{n}r{requeues}", launcher=f"l{n}r{requeues}", node=n)
        for n in range(count)
    ]


def claim_at_once(runs, launches):
    with ThreadPoolExecutor(len(launches)) as pool:
        claims = list(pool.map(lambda launch: claim_run(str(runs), launch), launches))
    return {(launch.launch_key, run_id, launch.attempt) for run_id, launch in claims}


def test_steps_that_start_together_each_agree_on_one_run_and_keep_it_when_requeued(runs_folder):
    first = claim_at_once(runs_folder, nodes(24, "a") + nodes(24, "b"))
    assert len(first) == len({run_id for _, run_id, _ in first}) == 2
    again = claim_at_once(runs_folder, nodes(24, "a", requeues=1) + nodes(24, "b", requeues=1))
    assert again == {(group, run_id, 1) for group, run_id, _ in first}


@pytest.mark.parametrize("first_rank_lives", [True, False])
def test_a_rank_that_is_started_late_is_a_restart_only_once_the_earlier_rank_is_gone(
    runs_folder, first_rank_lives
):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as rank:
        now = time.monotonic()
        first = Launch("a", run_key="f", launcher="l", agent=1, started=now, rank_born=now, rank_pid=rank.pid)
        run_id, _ = claim_run(str(runs_folder), first)
        if not first_rank_lives:
            rank.communicate()
        late = first._replace(rank=1, started=now + 2, rank_born=now + 1)
        late_id, late = claim_run(str(runs_folder), late)
    assert (late_id, late.attempt) == (run_id, 0 if first_rank_lives else 1)
