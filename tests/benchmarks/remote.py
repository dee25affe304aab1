"""Times the commands through a real sshd on loopback. Run: python -m tests.benchmarks.remote"""

import contextlib
import json
import os
import subprocess
import time
from unittest import mock

import numpy as np

from tests.benchmarks.cluster import STAMPING_LOOP, command_seconds, in_a_lab, seconds_behind
from tests.support import sshd
from tests.support.processes import until
from tests.support.streams import FakeHost
from watchtrain.runs.follower import Follower
from watchtrain.runs.ssh.client import RemoteFeed, remote_runs


def _figures(lab, far):
    lab.env["HOME"] = str(far.home)
    lab.start(STAMPING_LOOP)
    until(lambda: list(far.home.glob(".local/state/*/[!.]*")) and lab.report())
    laptop = {"PATH": far.path, "WATCHTRAIN_DIR": str(lab.folder / "laptop")}
    began = time.perf_counter()
    subprocess.run([far.folder / "bin/ssh", "far", "true"], check=True)
    figures = {
        "bare_login_seconds": round(time.perf_counter() - began, 3),
        "ls_seconds": command_seconds(lab, "ls", "far:", env=laptop),
    }
    with mock.patch.dict(os.environ, PATH=far.path), Follower(RemoteFeed("far", "stamped")) as follower:
        figures["most_seconds_behind"] = seconds_behind(follower, 4)
        began = time.perf_counter()
        remote_runs("far")
        figures["listing_again_seconds"] = round(time.perf_counter() - began, 4)
    for steps in (1000, 1_000_000):
        host = FakeHost(f"run-{steps}", run_id=f"id{steps}")
        noise = np.random.default_rng(0).random((5, steps))
        host.steps(steps, **dict(zip(("loss", "a", "b", "c", "d"), noise, strict=True)))
        host.end()
        folder = host.save(lab.runs)
        figures[f"report_{steps}_steps"] = {
            "local_seconds": command_seconds(lab, "report", folder),
            "remote_seconds": command_seconds(lab, "report", f"far:{folder}", env=laptop),
        }
    return figures


def measure():
    def work(lab):
        with contextlib.closing(sshd.Sshd(lab.folder)) as far:
            return _figures(lab, far)

    return {"skipped": sshd.MISSING} if sshd.MISSING else in_a_lab(work)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
