"""`watchtrain run` reaches Pythons that lack our dependencies, and hosts that get few of its variables."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import watchtrain
from tests.support.processes import WATCHTRAIN, until

RUN = [*WATCHTRAIN, "run"]
STEPS = "import sys, watchtrain\nwatch = watchtrain.start()\nfor _ in range(5):\n    watch.step(1.0)\n"


@pytest.fixture
def bare_python(lab):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "bare"], check=True)
    return lab.folder / "bare/bin/python"


def test_the_launchers_python_collects_for_a_bare_one_whatever_the_job_has_set(lab, bare_python):
    for package in ("numpy", "watchtrain", "msgspec"):
        lab.write("raise ImportError('this is the job\\'s own')", f"job/{package}/__init__.py")
    lab.write(STEPS, "job/train.py")
    job = f"cd job; PYTHONPATH=.:$PYTHONPATH PYTHONHOME={sys.base_prefix} {bare_python} train.py"
    done = lab.call([*RUN, "--quiet", "--", "sh", "-c", job])
    until(lambda: not lab.collectors())
    assert (done.stderr, lab.load().step, lab.load().state) == ("", 5, "finished")


def test_where_no_python_can_collect_the_log_gets_one_line(lab, bare_python):
    shutil.copytree(Path(watchtrain.__file__).parent, lab.folder / "mounted/watchtrain")
    lab.write(STEPS + "input()")
    trainers = [
        lab.spawn(
            [bare_python, "train.py"],
            env={"PYTHONPATH": "mounted", "LOCAL_RANK": rank, "WATCHTRAIN_DEBUG": None},
        )
        for rank in "01"
    ]
    line = trainers[0].stderr.readline()
    assert "No module named" in line and str(bare_python) in line and "unwatched" in line
    assert [(trainer.communicate("\n")[1], trainer.returncode) for trainer in trainers] == [("", 0)] * 2


def test_the_trainers_python_collects_where_the_launchers_is_broken(lab):
    launcher = lab.write("#!/bin/sh\necho 'Fatal Python error' >&2", "broken")
    launcher.chmod(0o700)
    lab.write(STEPS + "input()")
    launch = f"import sys; sys.executable = '{launcher}'; from watchtrain.cli.main import main; main()"
    trainer = lab.spawn([sys.executable, "-c", launch, "run", "--quiet", "--", sys.executable, "train.py"])
    until(lambda: (report := lab.report()) and report["run"]["steps"] == 5)
    assert trainer.communicate("\n")[1] == ""


@pytest.mark.parametrize("own", [{}, {"PYTHONPATH": "relative", "OPENBLAS_NUM_THREADS": "7"}])
def test_on_finding_gets_the_users_environment(lab, own):
    lab.write(STEPS + "1 / 0")
    lab.write(
        """
        import json, os, pathlib, sys
        pathlib.Path("draft").write_text(json.dumps(dict(os.environ)))
        os.rename("draft", sys.argv[1])
        """,
        "dump.py",
    )
    dump = f"{sys.executable} dump.py"
    env = {"PYTHONPATH": None, "OPENBLAS_NUM_THREADS": None} | own
    lab.call(["sh", "-c", f"{dump} bare.json"], env=env)
    options = ["--name", "mine", "--stop-on", "stall", "--on-finding", f"{dump} watched.json"]
    lab.call([*RUN, *options, "--", sys.executable, "train.py"], env=env, status=1)
    until((lab.folder / "watched.json").exists)
    bare, watched = (json.loads((lab.folder / f"{name}.json").read_text()) for name in ("bare", "watched"))
    differing = {name for name in bare | watched if bare.get(name) != watched.get(name)}
    assert differing <= {"OLDPWD", "SHLVL", "_"}  # the shell's own


def test_options_reach_a_host_that_gets_only_python_variables_and_no_secret_shows(lab):
    # As DeepSpeed's multi-node runner does, with an empty environment in place of ssh.
    lab.write(
        """
        import os, subprocess, sys
        exports = "".join(f"export {k}={v}; " for k, v in os.environ.items() if k.startswith("PYTHON"))
        print(exports)
        subprocess.run(["sh", "-c", f"{exports} {sys.executable} train.py"], env={"HOME": os.getcwd()})
        """,
        "runner.py",
    )
    lab.write(STEPS + "1 / 0")
    options = ["--name", "far away", "--total-steps", "9", "--quiet", "--on-finding", "touch made-up-secret"]
    done = lab.call([*RUN, *options, "--", sys.executable, "runner.py"])
    until((lab.folder / "made-up-secret").exists)
    until(lambda: not lab.collectors())
    assert (lab.load().name, lab.load().total_steps, lab.load().step) == ("far away", 9, 5)
    assert "watchtrain: " not in done.stderr
    settings = bytes.fromhex(done.stdout.partition("PYTHON_WATCHTRAIN=")[2].partition(";")[0])
    stored = b"".join(path.read_bytes() for path in lab.runs.rglob("*") if path.is_file())
    for place in (done.stdout.encode(), settings, stored):
        assert b"made-up-secret" not in place and b"made-up-secret".hex().encode() not in place
