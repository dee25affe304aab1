"""A test whose library is not installed skips. The `dev` extra has only Lightning, transformers and Keras."""

import importlib.util
import json
import sys

import pytest

from tests.support.processes import WATCHTRAIN, until
from watchtrain.runs.sources import load

ENVIRONMENT = {
    "WATCHTRAIN_QUIET": "1",
    "WATCHTRAIN_DEBUG": "1",
    "WATCHTRAIN_MUTE": "pauses,input-bound,slowdown",  # which are true of a toy on a busy machine
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
}


@pytest.fixture
def follow(lab):
    """Runs a script, and returns the JSON on its last line and then its runs, the oldest first."""

    def follow(script, *arguments, needs=(), hooked=True, env=None):
        for library in needs:
            if importlib.util.find_spec(library) is None:
                pytest.skip(f"needs {library}")
        launcher = [*WATCHTRAIN, "run", "--"] if hooked else []
        done = lab.call(
            [*launcher, sys.executable, lab.write(script), *arguments],
            env=ENVIRONMENT | (env or {}),
        )
        assert "watchtrain:" not in done.stderr, done.stderr
        until(lambda: not lab.collectors())
        runs = [load(str(folder)) for folder in lab.runs.iterdir() if any(folder.glob("*.wt"))]
        return json.loads(done.stdout.splitlines()[-1]), *sorted(runs, key=lambda run: run.lead.started)

    return follow
