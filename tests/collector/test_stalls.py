"""Real hangs, with a lower threshold so as not to wait for the default."""

import json
import subprocess
import sys
import time

import pytest

from tests.support.processes import until

SOON = {"WATCHTRAIN_THRESHOLDS": "stall_seconds=4,phase_stall_seconds=4"}
LOOP = """
import ctypes, os, threading, time, watchtrain
watch = watchtrain.start()
for _ in range(20):
    time.sleep(0.01)
    watch.step(1.0)
"""


def can_trace():
    """py-spy needs ptrace, which containers may withhold."""
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        spy = [
            sys.executable.rpartition("/")[0] + "/py-spy",
            "dump",
            "--nonblocking",
            "--pid",
            str(child.pid),
        ]
        status = subprocess.run(spy, capture_output=True).returncode
        child.communicate(b"\n")
    return status == 0


@pytest.mark.parametrize(
    ("hang", "activity"),
    [
        ("while True: pass", "spinning"),
        ("threading.Event().wait()", "waiting on a lock"),
        ("os.read(os.pipe()[0], 1)", "blocked on I/O"),
        ("getattr(time, 'sleep')(600)", "is sleeping"),
        ("import select; select.select([], [], [], 600)", "is sleeping"),
        ("os.system('sleep 600')", "waiting for a child process"),
    ],
)
def test_a_hang_is_named_with_its_line_and_what_it_is_doing(lab, hang, activity):
    lab.start(LOOP + hang, env=SOON)
    stall = lab.finding("stall")
    assert stall["where"].endswith("train.py:7")
    assert activity in stall["message"]
    assert stall["stacks"][0]["frames"][0]["text"] == hang


def test_a_hang_with_the_gil_held_has_its_exact_step_phase_and_line(lab):
    lab.start(LOOP + "with watch.phase('checkpoint'):\n    ctypes.PyDLL(None).sleep(600)", env=SOON)
    stall = lab.finding("stall")
    assert "after step 20, in checkpoint" in stall["message"]
    if not can_trace():
        pytest.skip("py-spy may not attach here, so the line cannot be checked")
    assert stall["where"].endswith("train.py:8")
    (stack,) = json.loads(lab.cli("stack", "--json").stdout)
    assert stack["frames"][-1]["line"] == 8


def test_a_stall_clears_when_the_loop_goes_on(lab):
    wait = "while not os.path.exists('go'): time.sleep(0.1)\n"
    lab.start(LOOP + wait + "while True:\n    time.sleep(0.01)\n    watch.step(1.0)", env=SOON)
    lab.finding("stall")
    (lab.folder / "go").touch()
    assert lab.finding("stall", active=False)["step"] == 20


def test_a_job_that_was_suspended_whole_is_not_stalled(lab):
    trainer = lab.start(LOOP + "while True:\n    time.sleep(0.01)\n    watch.step(1.0)")
    steps = until(lambda: (lab.report() or {"run": {"steps": 0}})["run"]["steps"])
    (collector,) = lab.collectors()
    collector.suspend(), trainer.suspend()
    time.sleep(11)
    collector.resume()
    time.sleep(1.5)
    trainer.resume()
    until(lambda: lab.report()["run"]["steps"] > steps + 200)
    assert "stall" not in [finding["kind"] for finding in lab.report()["findings"]]


def test_a_deadlocked_loader_worker_is_blamed(lab):
    lab.start(
        """
        import threading, torch.utils.data, watchtrain
        class Samples(torch.utils.data.Dataset):
            def __len__(self): return 999
            def __getitem__(self, index):
                if index == 50:
                    threading.Event().wait()
                return 1.0
        watch = watchtrain.start()
        for batch in watch.wrap(torch.utils.data.DataLoader(Samples(), num_workers=2)):
            watch.step(batch)
        """,
        env=SOON,
    )
    until(lambda: lab.finding("stall")["step"] == 50)
    assert lab.finding("stall")["where"].endswith("train.py:7")
    shown = lab.cli("stack").stdout
    assert "loader worker" in shown and "threading.Event().wait()" in shown


def test_work_that_follows_a_pass_within_its_phase_is_not_held_to_the_pace_of_its_batches(lab):
    lab.start("""
        import sys, watchtrain
        watch = watchtrain.start()
        watch.step(1.0)
        with watch.phase("validation"):
            list(watch.wrap(range(10)))
            sys.stdin.read()
    """)

    def heartbeat():
        seen = lab.report() and lab.load().lead.heartbeat
        return seen if seen and seen.phase == "validation" else None

    assert until(heartbeat).batches == 0
