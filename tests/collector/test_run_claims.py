"""Claims that race, as those of a large job's nodes do."""

import time
from concurrent.futures import ThreadPoolExecutor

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
