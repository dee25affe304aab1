"""Cells in a real kernel, and in terminal IPython."""

import json
import sys

import pytest

from tests.support.processes import until
from watchtrain.model.hot_lines import hot_lines

pytest.importorskip("nbclient")
pytest.importorskip("ipykernel")

EXECUTE = """
    import json, sys, nbclient, nbformat
    cells = [nbformat.v4.new_code_cell(cell) for cell in json.load(sys.stdin)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    client = nbclient.NotebookClient(notebook, allow_errors=True)
    client.km = client.create_kernel_manager()
    client.km.transport = "ipc"
    client.execute(cleanup_kc=True)
    print(json.dumps(["".join(out.get("text", "") for out in cell.outputs) for cell in notebook.cells]))
    """
START = "import time, watchtrain\nwatch = watchtrain.start()\nbad = 30"
TRAIN = "for step in range(50):\n    time.sleep(0.02)\n    watch.step(1 / (step - bad))"
STATE = """
import json, subprocess, sys
command = [sys.executable, "-m", "watchtrain", "report", "--json"]
while not (report := subprocess.run(command, capture_output=True).stdout):
    time.sleep(0.2)
run = json.loads(report)["run"]
print(run["state"], run["steps"])
"""


def execute(lab, *cells):
    """What each cell printed. Under pytest's variable a kernel leaves file descriptors uncaptured."""
    done = lab.train(EXECUTE, stdin=json.dumps(cells), env={"PYTEST_CURRENT_TEST": None})
    until(lambda: not lab.collectors())
    return json.loads(done.stdout)


def test_a_cell_that_raises_in_training_is_a_crash_at_its_line(lab):
    printed = execute(lab, START, TRAIN, "neighbour = 'swordfish'\ntime.sleep(3)")
    assert "critical crash at In[2]:3: ZeroDivisionError" in printed[1]
    assert printed[2] == ""
    report = lab.report()
    assert (report["run"]["state"], report["run"]["steps"]) == ("failed", 30)
    assert '"In[2]", line 3, in <module>\n    watch.step(1 / (step - bad))' in report["run"]["traceback"]
    lines = {(line.frame.short_place, line.frame.text) for line in hot_lines(lab.load().lead)}
    assert ("In[2]:2", "time.sleep(0.02)") in lines
    assert not any(b"swordfish" in path.read_bytes() for path in lab.runs.rglob("*.wt"))


def test_only_training_cells_crash_and_the_run_goes_on_after_them(lab):
    printed = execute(
        lab,
        *(START, "pirnt(1)", STATE),
        *("watch.step(1 / 0)", STATE),
        *(TRAIN, STATE),
        *("bad = -1", TRAIN, "watch.lgo()", STATE),
        *("watch.step(1.0)\nraise KeyboardInterrupt", STATE),
        "watch.finish()",
    )
    states = [text.strip() for text in printed if text.startswith(("running", "failed"))]
    assert states == ["running 0", "failed 0", "failed 30", "running 80", "running 81"]
    assert "at step 81" in printed[-1]
    assert lab.report()["run"]["state"] == "finished"


def test_a_short_cells_findings_are_printed_under_it(lab):
    train = "for step in range(200):\n    watch.step(1.0 if step < 100 else float('nan'))"
    printed = execute(lab, f"{START}\n{train}", "time.sleep(3)", "watch = watchtrain.start()\ntime.sleep(2)")
    assert "non-finite" in printed[0]
    assert printed[1] == ""
    assert [line for line in printed[2].splitlines() if "this run is stored in" not in line] == []


def test_a_kernel_that_is_killed_after_training_leaves_a_finished_run(lab):
    typed = "import os, watchtrain; watchtrain.start().step(1.0)\nos.kill(os.getpid(), 9)\n"
    lab.call([sys.executable, "-m", "IPython", "--simple-prompt"], stdin=typed, status=-9)
    until(lambda: not lab.collectors())
    report = lab.report()
    assert (report["run"]["state"], report["findings"]) == ("finished", [])


@pytest.mark.parametrize("cell", ["train()", "try:\n    train()\nfinally:\n    watch.finish()\n"])
def test_terminal_ipython(lab, cell):
    typed = (
        f"import watchtrain; watch = watchtrain.start()\ntrain = lambda: watch.step(1.0) or 1 / 0\n{cell}\n"
    )
    lab.call([sys.executable, "-m", "IPython", "--simple-prompt"], stdin=typed + "exit\n")
    until(lambda: not lab.collectors())
    report = lab.report()
    assert report["run"]["state"] == "failed"
    assert [(one["kind"], one["where"]) for one in report["findings"]] == [("crash", "In[2]:1")]
