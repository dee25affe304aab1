"""In a container, the collector is killed at the moment when the first process ends."""

import json
import subprocess
import sys

import pytest

CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc"]
STEPS = """
import ctypes, glob, os, sys, time, watchtrain
{before}
watch = watchtrain.start(on_finding="cat > finding.json")
for _ in range(7):
    watch.step(1.0)
while not glob.glob("runs/*/*.json"):
    time.sleep(0.05)
watch.step(1.0)
"""


@pytest.fixture(autouse=True, scope="module")
def needs_namespaces():
    if subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("a PID namespace needs root")


@pytest.mark.parametrize("first", [[], ["sh", "-c", '"$@"; exit $?', "sh"]], ids=["python", "shell"])
@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(1)", 1), ("raise SystemExit('no')", 1), ("os._exit(3)", 3)]
)
def test_a_failure_is_stored_and_told_before_the_container_ends(lab, first, ending, status):
    script = lab.write(STEPS.format(before="") + ending)
    done = lab.call([*CONTAINER, *first, sys.executable, script], status=status)
    assert f"Exited with status {status} after step 8" in done.stderr
    assert "no warning" not in done.stderr
    assert json.loads((lab.folder / "finding.json").read_text())["kind"] == "crash"
    assert "failed" in lab.cli("report", "--fail-on", "crash", status=1).stdout
    assert "failed" in lab.cli("ls").stdout


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_success_is_stored_before_the_container_ends(lab, ending):
    lab.call([*CONTAINER, sys.executable, lab.write(STEPS.format(before="") + ending)])
    assert (lab.load().state, lab.load().step) == ("finished", 8)


@pytest.mark.parametrize(
    ("first", "before"),
    [(CONTAINER, ""), ([], "ctypes.CDLL(None).prctl(36, ctypes.c_ulong(1))")],
    ids=["process 1", "subreaper"],
)
def test_a_script_that_adopts_orphans_waits_only_for_its_own_children(lab, first, before):
    waits = """
for wait in (os.wait, lambda: os.waitpid(-1, os.WNOHANG), lambda: os.waitid(os.P_ALL, 0, os.WEXITED)):
    child = os.posix_spawn("/bin/true", ["true"], {})
    reaped = set()
    try:
        while True:
            reaped.add(wait()[0])
    except ChildProcessError:
        print(reaped - {0} == {child})
"""
    done = lab.call([*first, sys.executable, lab.write(STEPS.format(before=before) + waits)])
    assert done.stdout.split() == ["True"] * 3
    assert lab.load().state == "finished"
