import signal
import socket
import sys

import pytest

from tests.support.processes import WATCHTRAIN, until
from watchtrain.runs.sources import load

RUN = [*WATCHTRAIN, "run"]
TRAIN = """
    import torch

    def train(*_):
        weight = torch.ones(2, requires_grad=True)
        for x in torch.utils.data.DataLoader(torch.ones(6, 2), batch_size=2, **LOADER):
            (weight * x).sum().backward()
"""


def runs(lab):
    until(lambda: not lab.collectors())
    return [load(str(folder)) for folder in {path.parent for path in lab.runs.glob("*/*.wt")}]


def test_the_script_sees_what_it_would_without_us(lab):
    lab.write("pass", "site/sitecustomize.py")
    lab.write("""
        import json, sys
        heavy = [name for name in ("torch", "numpy") if name in sys.modules]
        customizer = sys.modules["sitecustomize"].__file__
        print(json.dumps([sys.argv, __name__, input(), sys.path, heavy, customizer]))
        sys.exit(7)
    """)
    command = [sys.executable, "train.py", "--name", "a b", "--"]
    options = {"status": 7, "stdin": "typed\n", "env": {"PYTHONPATH": str(lab.folder / "site")}}
    bare, watched = lab.call(command, **options), lab.call([*RUN, "--", *command], **options)
    assert (watched.stdout, watched.stderr) == (bare.stdout, "")
    assert "site/sitecustomize.py" in watched.stdout
    assert not runs(lab)


def test_it_becomes_the_command(lab):
    process = lab.spawn([*RUN, "--", "sh", "-c", "echo $$; yes | head -1; exec sleep 100"])
    assert int(process.stdout.readline()) == process.pid
    assert process.stdout.readline() == "y\n"
    process.send_signal(signal.SIGTERM)
    assert process.communicate()[1] == ""
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name the command"),
        (["--", ""], "first word is empty"),
        (["--", "train.py"], "try: watchtrain run -- python train.py"),
        (["--mute", "stal", "--", "true"], "no kind 'stal'"),
        (["--total-steps", "many", "--", "true"], "'many' is not a whole number"),
        (["--threshold", "stall=3", "--", "true"], "no threshold 'stall'"),
        (["--threshold", "stall_seconds", "--", "true"], "not NAME=NUMBER"),
    ],
)
def test_bad_input_is_named(lab, words, cause):
    assert cause in lab.call([*RUN, *words], status=2).stderr


def test_a_job_script_gives_one_run_whatever_else_it_starts(lab):
    lab.write(
        TRAIN.replace("**LOADER", "num_workers=1, multiprocessing_context='spawn'")
        + """
    if __name__ == "__main__":
        train()
        """,
        "package/__main__.py",
    )
    lab.write("python -c 'print(1)'\nexport PYTHONPATH=.:$PYTHONPATH\npython -m package", "job.sh")
    options = "--name", "mine", "--total-steps", "1,000", "--mute", "pauses", "--quiet"
    assert lab.call([*RUN, *options, "--", "sh", "job.sh"]).stderr == ""
    (run,) = runs(lab)
    assert (run.name, run.total_steps, run.step, run.state) == ("mine", 1000, 3, "finished")


def test_ranks_form_one_run_and_their_launcher_none(lab):
    lab.write(TRAIN.replace("**LOADER", "") + "\n    train()")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    lab.call(
        [
            *RUN,
            "--",
            "torchrun",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
            "--nproc-per-node=2",
            "train.py",
        ]
    )
    (run,) = runs(lab)
    assert [rank.step for rank in run.current_ranks] == [3, 3]


def test_start_takes_over_the_run_that_has_begun(lab):
    lab.write("""
        import torch, watchtrain
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.5)
        watch = watchtrain.start("own name", total_steps=3)
        for number in (101, 102, 103):
            weight.sum().backward()
            optimizer.step()
            watch.step(step=number)
    """)
    lab.call([*RUN, "--name", "told", "--", sys.executable, "train.py"])
    (run,) = runs(lab)
    assert (run.name, run.total_steps) == ("own name", 3)
    assert run.curve("loss").steps.tolist() == [101, 102, 103]
    assert (run.curve("loss").values.tolist(), run.curve("lr").values.tolist()) == ([2, 1, -1], [0.5] * 3)


def test_a_crash_before_the_first_step_leaves_a_run(lab):
    lab.write("x = 1\nopen('missing.csv')")
    lab.call([*RUN, "--", sys.executable, "train.py"], status=1)
    report = until(lab.report)
    assert report["run"]["state"] == "failed"
    assert report["findings"][0]["where"].endswith("train.py:2")


def test_a_hang_before_the_first_step_leaves_a_run_and_takes_ctrl_c(lab):
    lab.write("import time\ntime.sleep(200)")
    process = lab.spawn([*RUN, "--threshold", "phase_stall_seconds=1", "--", sys.executable, "train.py"])
    assert lab.finding("stall")["where"].endswith("train.py:2")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT


def test_wandb_is_followed_when_the_script_imports_it(lab):
    lab.write("from wandb.sdk.wandb_run import Run\nlog = Run().log", "wandb/__init__.py")
    lab.write(
        """
        class Run:
            def log(self, data, step=None):
                return self._log(data=data, step=step)

            def _log(self, data, step):
                return "sent"
        """,
        "wandb/sdk/wandb_run.py",
    )
    done = lab.train("""
        import watchtrain
        watch = watchtrain.start(auto=True, quiet=True)
        import wandb
        watch.step(1.0, own=2.0)
        assert wandb.log({"val": {"loss": 0.5}, "own": 9, "note": "text", "image": id}, step=7) == "sent"
    """)
    (run,) = runs(lab)
    assert done.stderr == ""
    assert {name: run.curve(name).values.tolist() for name in run.metrics} == {
        "loss": [1.0],
        "own": [2.0],
        "val/loss": [0.5],
        "script_step": [7.0],
    }
