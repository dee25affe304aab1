import json
import sys
from pathlib import Path

from tests.support.processes import Lab, until
from watchtrain.runs.sources import load


def play(script, folder):
    """Runs a file of loops. Returns the runs by name, what each loop knows to be true, and standard error."""
    lab = Lab(folder)
    try:
        done = lab.call([sys.executable, Path(__file__).with_name(script)])
        until(lambda: not lab.collectors())
        runs = [load(str(run)) for run in lab.runs.iterdir() if any(run.glob("*.wt"))]
        return {run.name: run for run in runs}, json.loads(done.stdout), done.stderr
    finally:
        lab.close()
