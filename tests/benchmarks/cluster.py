"""Times 1,024 ranks on 128 hosts, and following through files. Run: python -m tests.benchmarks.cluster"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import nodes
from tests.support.fleet import write_fleet
from tests.support.processes import Lab, until
from watchtrain.collector.rule_runner import KEPT_ROWS
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.engine import Engine
from watchtrain.runs.folder import FolderFeed
from watchtrain.runs.follower import Follower

STAMPING_LOOP = """
    import time, watchtrain
    watch = watchtrain.start("stamped")
    while True:
        time.sleep(0.01)
        watch.step(1.0, sent=time.monotonic())
"""


def command_seconds(lab, *arguments, repeats=3, **options):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        lab.cli(*arguments, **options)
        times.append(time.perf_counter() - began)
    return round(statistics.median(times), 3)


def seconds_behind(follower, seconds=8):
    """How old the newest step is that a viewer has, at worst."""
    until(lambda: follower.refresh() and "sent" in follower.run.metrics)
    worst, end = 0.0, time.monotonic() + seconds
    while time.monotonic() < end:
        worst = max(worst, time.monotonic() - follower.run.curve("sent").values[-1])
        follower.refresh()
        time.sleep(0.02)
    return round(worst, 3)


def _fleet(lab, minutes):
    folder = write_fleet(lab.runs, seconds=60 * minutes)
    figures = {
        "megabytes": round(sum(path.stat().st_size for path in folder.iterdir()) / 1e6),
        "report_seconds": command_seconds(lab, "report"),
        "ls_seconds": command_seconds(lab, "ls"),
    }
    for path in folder.iterdir():
        os.utime(path)
    with Follower(FolderFeed(str(folder)), KEPT_ROWS) as follower:
        follower.refresh()
    engine, leader, began = Engine(all_rules()), follower.run.hosts[0], time.process_time()
    for second in range(6):
        engine.judge(follower.run, leader, leader.now + second)
    return figures | {"leaders_rules_cpu_share": round((time.process_time() - began) / 6, 3)}


def _following(lab):
    if nodes.why_missing():
        return None
    nodes.Node(lab, "node0", 3600).spawn([sys.executable, lab.write(STAMPING_LOOP)])
    folder = until(lambda: next(lab.runs.glob("*/*.json"), None)).parent
    with Follower(FolderFeed(str(folder))) as follower:
        return seconds_behind(follower)


def in_a_lab(work):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.env["HOME"] = folder
        try:
            return work(lab)
        finally:
            lab.close()


def measure():
    return {
        "1024_ranks_10_minutes": in_a_lab(lambda lab: _fleet(lab, 10)),
        "1024_ranks_60_minutes": in_a_lab(lambda lab: _fleet(lab, 60)),
        "most_seconds_behind_through_files": in_a_lab(_following),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
