"""A script cannot tell that it is watched: each scenario does the same in every way of running it.

The ways are `bare`, `run` (under `watchtrain run`), `api` (the script calls `start`, `wrap` and `step`)
and `disabled` (it makes those calls with WATCHTRAIN_DISABLE=1).
"""

import contextlib
import difflib
import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from tests.support.internal_faults import faults_in_output, faults_in_runs, load_runs
from tests.support.processes import WATCHTRAIN, Lab, until
from tests.transparency.scenarios import SCENARIOS

PLAY = Path(__file__).with_name("play.py")
VARIABLES = {
    "bare": {},
    "run": {"WATCHTRAIN_DEBUG": "1"},
    "api": {"WATCHTRAIN_DEBUG": "1"},
    "disabled": {"WATCHTRAIN_DISABLE": "1"},
}
PRINT_PROCESS = "import json, os; print(json.dumps([str(os.getpid()), dict(os.environ)]))"


class ForkServer:
    """Plays scenarios in children of one process that has imported torch."""

    def __init__(self, lab):
        self._process = lab.spawn([sys.executable, PLAY], stderr=None)
        # A forked child cannot be the command of `watchtrain run`, so it gets what the command would get.
        pid, given = json.loads(lab.cli("run", "--", sys.executable, "-c", PRINT_PROCESS).stdout)
        self._from_run = {
            name: "{pid}" if value == pid else value
            for name, value in given.items()
            if value != lab.env.get(name)
        }

    def play(self, name, labs):
        requests = [
            {
                "scenario": name,
                "way": way,
                "folder": str(lab.folder),
                "environment": lab.env | VARIABLES[way] | (self._from_run if way == "run" else {}),
            }
            for way, lab in labs.items()
        ]
        print(json.dumps(requests), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@pytest.fixture(scope="module")
def fork_server(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("fork-server"))) as lab:
        yield ForkServer(lab)


@pytest.fixture(scope="module")
def python_without_watchtrain(tmp_path_factory):
    """It sees our packages, but not the .pth files among them, through which watchtrain is installed."""
    folder = tmp_path_factory.mktemp("other-python")
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "packages.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    assert subprocess.run([python, "-I", "-c", "import watchtrain"], capture_output=True).returncode == 1
    return python


def play_in_new_processes(name, labs, python):
    jobs = []
    for way, lab in labs.items():
        launcher = [*WATCHTRAIN, "run", "--"] if way == "run" else []
        with open(lab.folder / "stdout", "w") as stdout, open(lab.folder / "stderr", "w") as stderr:
            command = [*launcher, python, PLAY, name, way]
            jobs.append(
                lab.spawn(command, VARIABLES[way], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
            )
    return [job.wait() for job in jobs]


def transcript(lab, status):
    """All that the job said, but for our own lines and what differs between any two processes."""
    errors = re.sub(r"(?m)^watchtrain: .*\n", "", (lab.folder / "stderr").read_text())
    errors = re.sub(r"[DIWE]\d{4} [\d:.]+ \d* ?", "", errors)  # the time and process id in torch's log
    text = f"{(lab.folder / 'stdout').read_text()}standard error:\n{errors}exit status {status}"
    return re.sub(r"0x[0-9a-f]+", "ADDRESS", text).replace(str(lab.folder), "FOLDER").splitlines()


def faults_of_watching(lab):
    runs = load_runs(lab.runs)
    if not any(run.step for run in runs):
        yield "no step was recorded"
    yield from faults_in_output((lab.folder / "stderr").read_text(), PLAY.name)
    yield from faults_in_runs(runs)


@pytest.fixture
def labs(name, tmp_path):
    with contextlib.ExitStack() as stack:
        labs = {}
        for way in SCENARIOS[name].ways:
            (tmp_path / way).mkdir()
            labs[way] = stack.enter_context(contextlib.closing(Lab(tmp_path / way)))
        yield labs


@pytest.mark.parametrize("name", SCENARIOS)
def test_watching_changes_nothing(name, labs, request):
    scenario = SCENARIOS[name]
    if torch.__version__ < scenario.min_torch:
        pytest.skip(f"needs torch {scenario.min_torch}")
    if scenario.process == "forked":
        statuses = request.getfixturevalue("fork_server").play(name, labs)
    elif scenario.process == "new":
        statuses = play_in_new_processes(name, labs, sys.executable)
    else:
        statuses = play_in_new_processes(name, labs, request.getfixturevalue("python_without_watchtrain"))
    until(lambda: not any(lab.collectors() for lab in labs.values()))

    unwatched, *watched = scenario.ways
    said = {way: transcript(lab, status) for (way, lab), status in zip(labs.items(), statuses, strict=True)}
    if statuses[0] != scenario.status:
        pytest.fail("\n".join(["The scenario is broken even unwatched:", *said[unwatched]]), pytrace=False)
    wrong = []
    for way in watched:
        wrong += difflib.unified_diff(said[unwatched], said[way], unwatched, way, n=1, lineterm="")
        wrong += [f"{way}: {fault}" for fault in faults_of_watching(labs[way])]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)
