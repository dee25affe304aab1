import json
import math

import numpy as np
import pytest

from tests.support.streams import FakeHost
from watchtrain.cli.main import main
from watchtrain.records import tables
from watchtrain.records.lifecycle import Trainer
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import Frame, Site


def site(file, line, text, call="", worker=False):
    return Site(Frame(file, line, "main", True, text), call, tables.TRAINING, False, worker)


def training(name, *, wait=0.05, validation=5.0, batches=100, workers=4, command=("train.py",), shift=0):
    host = FakeHost(name, run_id=name)
    host.add(
        Trainer(0, 1, 100, host.now, command, settings={"torch": "2.4"}),
        Loader(0, "train", tables.TRAINING, batches, 32, workers, False, False, None, "Images"),
    )
    for epoch in range(4):
        host.steps(batches, seconds=0.15 + wait, wait=wait, loss=4 - epoch)
        host.row(tables.EPOCHS, 0, step=host.step, seconds=batches * (0.15 + wait), batches=batches)
        host.sample(
            site(f"/{name}/{command[0]}", 10 + shift, "image = decode(path)", "Image.open"), batches * wait
        )
        host.sample(site(f"/{name}/{command[0]}", 20 + shift, "loss.backward()"), batches * 0.15)
        host.phase(tables.VALIDATION, validation)
        host.log(val_loss=5 - epoch)
        host.row(tables.PROCESSES, 0, memory_bytes=2**30 * (1 + workers))
    host.end()
    return host


@pytest.fixture
def compared(runs_folder, capsys):
    def run(*hosts):
        folders = [str(host.save(runs_folder) if isinstance(host, FakeHost) else host) for host in hosts]
        assert main(["compare", *folders]) == 0
        text = capsys.readouterr().out
        assert main(["compare", *folders, "--json"]) == 0
        found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert found["answer"].replace("\x1b", "\\x1b") == text.splitlines()[0]
        return found | {"text": text}

    return run


def test_says_why_one_version_is_slower(compared):
    old = training("old", command=("train.py", "--lr", "1", "--size=8"))
    new = training("new", wait=0.66, workers=0, shift=7, command=("train2.py", "--size", "9", "--lr=1", "-v"))
    found = compared(old, new)
    assert found["answer"] == (
        "B (new) takes 86 s an epoch where A (old) takes 25 s, 3.4× as long: "
        "all of the difference is waiting for data, and what grew most is Image.open at train2.py:17."
    )
    assert found["phases"]["data_wait"] == pytest.approx({"a": 5, "b": 66}, rel=1e-3)
    assert [line["where"] for line in found["lines"]] == ["/new/train2.py:17"]
    assert found["memory_bytes"] == {"trainer": {"a": 5 * 2**30, "b": 2**30}}
    assert found["settings"] == {
        "training loader num_workers": {"a": "4", "b": "0"},
        "--size": {"a": "8", "b": "9"},
        "script": {"a": "train.py", "b": "train2.py"},
        "-v": {"a": None, "b": "given"},
    }
    assert compared(new, old)["answer"].startswith("A (new) takes 86 s an epoch where B (old) takes 25 s")


def test_blames_validation_or_longer_epochs(compared):
    assert compared(training("a"), training("b", validation=50))["answer"].endswith(
        "difference is validation."
    )
    assert compared(training("a"), training("c", batches=400))["answer"].endswith("400 steps, not 100.")


def test_equal_speed_leaves_the_loss_and_the_slow_first_step_does_not_count(compared):
    a, b = FakeHost("a", run_id="a"), FakeHost("\x1b[2J", run_id="b")
    a.steps(1001, seconds=np.r_[60, [0.1] * 1000], loss=np.repeat([2.0, 1.0], [500, 501]))
    b.steps(400, loss=np.r_[[3] * 399, math.nan])
    found = compared(a, b)
    assert found["answer"].endswith("at 100 ms and 100 ms a step; at step 400, loss is 2 in A and NaN in B.")
    assert found["losses"][0] == {"name": "loss", "step": 100, "a": 2, "b": 3}
    assert "\x1b" not in found["text"]


def test_what_a_log_or_an_empty_run_does_not_know_stays_unknown(compared, tmp_path):
    (tmp_path / "log.csv").write_text("step,train_loss,valid_loss\n50,9,8\n250,7,6\n")
    found = compared(training("a"), tmp_path / "log.csv")
    assert found["answer"].startswith("No step of B (log.csv) was timed")
    assert (found["step_seconds"]["b"], found["lines"], found["settings"]) == (None, [], {})
    assert found["losses"][-1] == {"name": "val_loss", "step": 250, "a": 3.5, "b": 6}
    assert compared(FakeHost(), FakeHost())["losses"] == []


def test_finds_the_line_that_grew_in_a_real_script(lab):
    script = """
        import sys, time, watchtrain

        def batches():
            for number in range(10):
                time.sleep(float(sys.argv[2]))
                yield number

        with watchtrain.start(sys.argv[1]) as watch:
            for epoch in range(3):
                for batch in watch.wrap(batches()):
                    watch.step(1.0)
    """
    lab.train(script, "quick", 0.01)
    lab.train(script, "slow", 0.08)
    found = json.loads(lab.cli("compare", "quick", "slow", "--json").stdout)
    assert found["steps_per_epoch"] == {"a": 10, "b": 10}
    assert "waiting for data" in found["answer"]
    assert found["lines"][0]["where"].endswith("train.py:6")
