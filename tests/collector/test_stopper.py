"""`stop_on` with real processes, and thresholds low enough not to wait for the defaults."""

import signal
import subprocess
import sys

import pytest

from tests.support.processes import until
from watchtrain.records.lifecycle import Stopped
from watchtrain.runs.catalog import local_runs

LOOP = """
import ctypes, re, signal, subprocess, time, watchtrain
watch = watchtrain.start(stop_on="stall", thresholds={"stall_seconds": 2, "stall_stop_seconds": 3})
for _ in range(60):
    time.sleep(0.01)
    watch.step(1.0)
"""
STOPPED = "Stopped by watchtrain after step 60, as stop_on asks, because of stall"
AS_PROCESS_1 = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def test_a_trainer_that_holds_the_gil_is_warned_of_and_then_ended_with_its_children(lab):
    hang = "subprocess.Popen(['sleep', '600'])\nctypes.PyDLL(None).sleep(600)"
    said = lab.train(LOOP + hang, status=-signal.SIGTERM).stderr
    assert said.index("stop_on will stop the job in") < said.index("stopping the job, as stop_on asks")
    stop, stall = lab.report()["findings"]
    assert stop["message"] == STOPPED
    assert (stall["severity"], stall["where"][-10:]) == ("critical", "train.py:8")


def test_a_trainer_that_ignores_sigterm_is_killed(lab):
    lab.train(LOOP + "signal.signal(signal.SIGTERM, signal.SIG_IGN)\ntime.sleep(600)", status=-signal.SIGKILL)
    assert lab.report()["findings"][0]["message"] == STOPPED


@pytest.mark.parametrize(
    "hang",
    [
        "signal.signal(signal.SIGINT, signal.default_int_handler)\ntime.sleep(100)",
        "signal.signal(signal.SIGINT, signal.SIG_IGN)\nre.fullmatch('(a+)+b', 'a' * 70)",
    ],
    ids=["handles SIGINT", "handles nothing"],
)
def test_a_trainer_that_is_process_1_is_stopped(lab, hang):
    if subprocess.run([*AS_PROCESS_1, "true"], capture_output=True).returncode:
        pytest.skip("PID namespaces are not allowed here")
    script = lab.write(LOOP + hang + "\nprint('went on')")
    done = lab.call([*AS_PROCESS_1, sys.executable, script], status=None)
    assert done.returncode and not done.stdout
    assert lab.load().hosts[0].fact(Stopped).kind == "stall"
    assert lab.load().state != "running"
    assert lab.report()["findings"][0]["message"] == STOPPED
    assert local_runs()[0].worst_message == STOPPED


def test_a_job_that_finishes_just_before_the_signal_was_not_stopped(lab):
    # Holds the signal back, so that the script always ends in time.
    lab.write(
        """
        import sys
        if "watchtrain.collector" in sys.orig_argv:
            from watchtrain.collector import stopper
            stopper._STOP_DELAY_SECONDS = 600
        """,
        "site/sitecustomize.py",
    )
    hang = "signal.signal(signal.SIGUSR1, lambda *_: exit())\ntime.sleep(40)"
    trainer = lab.start(LOOP + hang, env={"PYTHONPATH": str(lab.folder / "site")})
    assert any("stopping the job" in line for line in trainer.stderr)
    trainer.send_signal(signal.SIGUSR1)
    assert "Stopped by watchtrain" not in trainer.communicate()[1]
    until(lambda: not lab.collectors())
    report = lab.report()
    assert report["run"]["state"] == "finished"
    assert "crash" not in [finding["kind"] for finding in report["findings"]]


def test_a_suspended_trainer_is_left_alone(lab):
    trainer = lab.start(LOOP + "signal.raise_signal(signal.SIGSTOP)\ntime.sleep(1)")
    until(lambda: lab.finding("stall")["severity"] == "warning")
    assert "stopped by a signal" in lab.finding("stall")["message"]
    trainer.resume()
    assert "stop_on" not in trainer.communicate()[1]
    assert (trainer.returncode, lab.report()["run"]["state"]) == (0, "finished")


def test_a_kind_that_can_never_stop_the_job_is_pointed_out(lab):
    script = "import watchtrain; watchtrain.start(stop_on='pauses,stall,crash', mute='stall').step(1.0)"
    said = lab.train(script).stderr
    assert said.count("has no effect") == 2
    assert "stop_on=pauses has no effect" in said
    assert "stall is muted" in said
