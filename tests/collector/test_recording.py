"""What the job's log and the readers say about the recording itself."""

import os
import subprocess

import pytest

from tests.support.processes import until

STEPS = """
import sys, watchtrain
watch = watchtrain.start()
watch.step(1.0)
input()
for step in range(20_000):
    watch.step(1.0)
"""


def test_the_log_says_once_where_the_run_is_stored_though_the_collector_is_replaced(lab):
    trainer = lab.start(STEPS)
    line = trainer.stderr.readline()
    (folder,) = {path.parent for path in lab.runs.glob("*/stack-request")}
    assert line == f"watchtrain: this run is stored in {folder}\n"
    lab.collectors()[0].kill()
    until(lambda: len(list(folder.glob("*.json"))) == 2)
    assert "stored in" not in trainer.communicate("\n")[1]


@pytest.mark.parametrize(("status", "state"), [(0, "finished"), (1, "failed")])
def test_a_disk_that_fills_does_not_change_the_outcome(lab, status, state):
    lab.runs.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", lab.runs]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        trainer = lab.start(STEPS + f"sys.exit({status})")
        until(lambda: list(lab.runs.glob("*/*.json")))
        assert "set WATCHTRAIN_DIR" in trainer.communicate("\n")[1]
        until(lambda: not lab.collectors())
        report = lab.cli("report").stdout
        assert lab.load().state == state
        assert "could not be stored" in report and "SIGKILL" not in report
        assert state in lab.cli("ls").stdout
    finally:
        subprocess.run(["umount", "--lazy", lab.runs], check=True)


def test_a_fifo_in_a_run_folder_hangs_no_command(lab):
    lab.train(STEPS, stdin="\n")
    until(lambda: not lab.collectors())
    (stream,) = lab.runs.glob("*/*.wt")
    for name in ("0-1-1.wt", "0-1-1.json", "9-0-1.wt"):
        os.mkfifo(stream.parent / name)
    assert lab.report()["run"]["steps"] == 20_001
    for command in ("ls", "tail", "stack", "export"):
        assert "Traceback" not in lab.cli(command, status=None).stderr
    lab.cli("report", stream.parent / "0-1-1.wt", status=2)
    lab.cli("rm", stream.parent.name)
    assert not stream.parent.exists()


@pytest.mark.parametrize("debug", ["", "1"])
def test_the_collectors_faults_are_told_and_its_writer_carries_on(lab, debug):
    lab.write(
        """
        import sys
        if "watchtrain.collector" in sys.orig_argv:
            from watchtrain.collector.run_writer import RunWriter
            from watchtrain.rules.all_rules import all_rules
            write = RunWriter._write
            def fail_once(self, file):
                RunWriter._write = write
                raise KeyError("in the writer")
            RunWriter._write = fail_once
            object.__setattr__(all_rules()[0], "check", lambda context: 1 / 0)
        """,
        "faulty/sitecustomize.py",
    )
    trainer = lab.start(STEPS, env={"PYTHONPATH": "faulty", "WATCHTRAIN_DEBUG": debug})
    until(lambda: list(lab.runs.glob("*/*.json")))
    errors = trainer.communicate("\n")[1]
    assert "failed: KeyError('in the writer')" in errors and "failed: ZeroDivisionError" in errors
    assert errors.count("Traceback") == (2 if debug else 0)
    assert lab.load().step == 20_001
