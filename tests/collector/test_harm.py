"""Whatever happens to watchtrain, training goes on to the same result."""

import shutil
import socket
import subprocess
import sys
import textwrap

import pytest

from tests.support.processes import until
from watchtrain.records.registry import encode
from watchtrain.records.wire import Viewer
from watchtrain.runs.catalog import local_runs
from watchtrain.runs.follower import Follower
from watchtrain.runs.sources import load, open_feed
from watchtrain.runs.summary import announcements

# Makes the steps that each line of input asks for, and prints a digest of its "weights" and random state.
SCRIPT = """
import random, sys, watchtrain
random.seed(0)
watch = watchtrain.start(quiet=True)
weight = 0.0
for line in sys.stdin:
    for _ in watch.wrap(range(int(line))):
        weight += random.random()
        watch.step(weight)
    print(repr(weight), flush=True)
"""


class Training:
    def __init__(self, lab, source=SCRIPT, **options):
        self.lab, self.counts = lab, []
        self.process = lab.start(source, **options)

    def steps(self, count):
        self.counts.append(count)
        self.process.stdin.write(f"{count}\n"), self.process.stdin.flush()
        self.weight = self.process.stdout.readline()

    def finish(self):
        """Checks the result against a run without watchtrain, and returns the warnings."""
        _, errors = self.process.communicate("")
        assert self.process.returncode == 0, errors
        bare = self.lab.train(SCRIPT, stdin=f"{sum(self.counts)}\n", env={"WATCHTRAIN_DISABLE": "1"})
        assert self.weight == bare.stdout
        until(lambda: not self.lab.collectors())
        assert announcements(str(self.lab.runs)) == {}
        return errors.splitlines()


def follow():
    until(lambda: local_runs())
    return Follower(open_feed(None))


def sees(follower, step):
    return until(lambda: follower.refresh() and follower.run.step == step)


def test_a_killed_collector_is_started_again_and_no_step_is_lost(lab):
    training = Training(lab)
    training.steps(100)
    with follow() as viewer:
        for total in (200, 300):
            sees(viewer, total - 100)
            (collector,) = lab.collectors()
            collector.suspend()
            training.steps(100)
            collector.kill()
            sees(viewer, total)
            assert viewer.run.state == "running"
        (warning,) = training.finish()
    assert "started again" in warning
    run = lab.load()
    assert (run.state, run.dropped) == ("finished", 0)
    assert run.curve("loss").steps.tolist() == list(range(1, 301))


def test_a_frozen_collector_costs_only_counted_steps(lab):
    training = Training(lab)
    training.steps(10)
    with follow() as viewer:
        sees(viewer, 10)
    lab.collectors()[0].suspend()
    for _ in range(4):
        training.steps(200_000)
    (warning,) = training.finish()
    assert "dropped" in warning
    run = lab.load()
    assert run.state == "finished"
    assert run.dropped > 0
    assert run.dropped + len(run.curve("loss").steps) == 800_010
    assert f"{run.dropped:,} steps were dropped" in lab.cli("report").stdout


def test_a_collector_that_comes_up_after_the_script_has_ended_gets_every_step(lab):
    lab.write(
        """
        import os, sys, time
        while "watchtrain.collector" in sys.orig_argv and not os.path.exists(os.environ["GO"]):
            time.sleep(0.05)
        """,
        "slow/sitecustomize.py",
    )
    env = {"PYTHONPATH": str(lab.folder / "slow"), "GO": str(lab.folder / "go")}
    process = lab.start(SCRIPT, env=env)
    process.stdin.write("100000\n"), process.stdin.close()
    assert process.wait() == 0
    lab.write("", "go")
    until(lambda: not lab.collectors())
    run = lab.load()
    assert (run.state, len(run.curve("loss").steps)) == ("finished", 100_000)


def test_a_deleted_run_folder_is_made_again(lab):
    training = Training(lab)
    training.steps(10)
    with follow() as viewer:
        sees(viewer, 10)
        until(lambda: list(lab.runs.glob("*/*.json")))
        until(lambda: shutil.rmtree(lab.runs, ignore_errors=True) or not lab.runs.exists())
        until(lambda: list(lab.runs.glob("*/*.wt")))
        training.steps(10)
        sees(viewer, 20)
        assert len(viewer.run.curve("loss").steps) == 20
    (warning,) = training.finish()
    assert "deleted" in warning
    assert (lab.load().step, lab.load().state) == (20, "finished")


@pytest.fixture(params=["full", "read-only", "not a folder"])
def bad_disk(request, lab):
    if request.param == "not a folder":
        lab.runs.write_text("")
        yield
        return
    lab.runs.mkdir()
    options = "size=4k" if request.param == "full" else "ro"
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", options, "tmpfs", lab.runs], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield
    subprocess.run(["umount", "--lazy", lab.runs], check=True)


def test_the_live_view_works_when_the_disk_takes_nothing(lab, bad_disk):
    training = Training(lab)
    training.steps(5000)
    with follow() as viewer:
        sees(viewer, 5000)
        until(lambda: viewer.refresh() and viewer.run.notices)
        assert len(viewer.run.curve("loss").steps) == 5000
        assert lab.report()["run"]["steps"] == 5000
    (warning,) = training.finish()
    assert "cannot write" in warning


def test_a_disk_that_hangs_holds_up_neither_training_nor_the_live_view(lab):
    training = Training(lab)
    training.steps(10)
    with follow() as viewer:
        sees(viewer, 10)
        (summary,) = until(lambda: list(lab.runs.glob("*/*.json")))
        draft = f"{summary}.new"
        # Opening a pipe that nobody reads blocks, as a call to a dead file server does.
        until(lambda: subprocess.run(["mkfifo", draft], capture_output=True).returncode == 0)
        until(lambda: viewer.refresh() and viewer.run.notices)
        training.steps(10)
        sees(viewer, 20)
    (warning,) = training.finish()
    assert "does not answer" in warning


def test_a_long_path_and_no_home_are_no_obstacle(lab):
    deep = lab.folder / ("deep" * 40) / ("er" * 40)
    deep.mkdir(parents=True)
    env = {"HOME": None, "WATCHTRAIN_DIR": None, "XDG_STATE_HOME": str(deep), "TMPDIR": str(deep)}
    training = Training(lab, env=env | {"XDG_RUNTIME_DIR": "/nowhere"})
    training.steps(10)
    assert training.finish() == []
    assert load(str(next((deep / "watchtrain").glob("*/*.wt")))).step == 10


def test_a_collector_that_cannot_start_gives_one_warning(lab):
    training = Training(lab, "import sys\nsys.executable = '/bin/false'\n" + SCRIPT)
    training.steps(10)
    assert "unwatched" in training.process.stderr.readline()
    training.steps(10)
    assert training.finish() == []


def test_twenty_viewers_and_a_frozen_one_all_leave_training_alone(lab):
    training = Training(lab)
    training.steps(1000)
    (path,) = until(lambda: announcements(str(lab.runs)))
    with socket.socket(socket.AF_UNIX) as frozen:
        frozen.connect(path)
        frozen.send(encode(Viewer()))
        viewers = [follow() for _ in range(20)]
        training.steps(50_000)
        for viewer in [*viewers, follow()]:
            with viewer:
                sees(viewer, 51_000)
                assert viewer.run.curve("loss").steps.tolist() == list(range(1, 51_001))
        assert training.finish() == []


def test_twenty_runs_start_at_once(lab):
    script = lab.write(SCRIPT)
    trainers = [lab.spawn([sys.executable, script]) for _ in range(20)]
    for count, trainer in enumerate(trainers, 1):
        trainer.stdin.write(f"{count}\n"), trainer.stdin.close()
    assert [trainer.wait() for trainer in trainers] == [0] * 20
    until(lambda: not lab.collectors())
    assert sorted((run.step, run.state) for run in local_runs()) == [(n, "finished") for n in range(1, 21)]


def test_torch_weights_are_bit_identical(lab):
    source = textwrap.dedent("""
        import hashlib, os, torch, watchtrain
        def train(watch):
            torch.manual_seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
            optimizer = torch.optim.Adam(model.parameters())
            loader = torch.utils.data.DataLoader(torch.randn(256, 8), 16, shuffle=True, num_workers=1)
            for _ in range(3):
                for batch in watch.wrap(loader):
                    loss = model(batch).pow(2).mean()
                    optimizer.zero_grad(), loss.backward(), optimizer.step()
                    watch.step(loss)
            weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
            return hashlib.sha256(weights).hexdigest()
        print(train(watchtrain.Watch()), train(watchtrain.start()))
    """)
    bare, watched = lab.train(source).stdout.split()
    assert bare == watched
    assert lab.load().step == 48
