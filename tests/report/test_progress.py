import pytest

from tests.support.streams import START, FakeHost
from watchtrain.records import tables
from watchtrain.records.lifecycle import Deadline, PassLength
from watchtrain.records.progress import InferredLength
from watchtrain.report import status
from watchtrain.rules import time_limit


def run_of(steps, *facts):
    host = FakeHost()
    host.add(*facts)
    host.steps(steps, seconds=1.0, loss=1.0)
    return host


def test_an_inferred_total_gives_an_eta():
    assert "step 60/100 (60%)" in status.status_line(run := run_of(60, InferredLength(0, 100)).run)
    assert status.eta(run) == "ETA 40 s"


def test_a_total_that_the_run_overtakes_is_withdrawn():
    assert run_of(101, InferredLength(0, 100)).run.total_steps is None


@pytest.mark.parametrize(("state", "total"), [("finished", None), ("failed", 100)])
def test_a_run_that_finishes_far_short_had_another_plan(state, total):
    host = run_of(30, InferredLength(0, 100))
    host.end(state)
    assert host.run.total_steps == total


def test_without_a_total_the_place_in_the_epoch_is_shown():
    run = run_of(110, InferredLength(0, epoch_steps=40)).run
    assert "epoch 3 at 75%, ends in 10 s" in status.status_line(run)
    assert "epoch 3 at 75%, ends in 10 s" in next(status.heading(run))


def test_the_place_in_the_epoch_follows_the_batches_where_the_loops_are_unknown():
    host = run_of(40, PassLength(0, tables.TRAINING, 80))  # two batches a step
    host.row(tables.EPOCHS, 0, step=40, seconds=40, batches=80)
    host.steps(10, seconds=1.0, loss=1.0)
    host.heartbeat(batches=20)
    assert status.eta(host.run) == "epoch 2 at 25%, ends in 30 s"


@pytest.mark.parametrize(("source", "kinds"), [("loops", ["time-limit"]), ("schedule", []), ("bar", [])])
def test_only_a_total_that_the_loops_show_can_outlast_the_job(source, kinds):
    host = FakeHost(rules=time_limit.RULES)
    host.add(Deadline(START + 3600), InferredLength(0, 7200, source))
    for _ in range(6):
        host.steps(5, seconds=1.0)
        host.judge()
    assert list(host.firing) == kinds
