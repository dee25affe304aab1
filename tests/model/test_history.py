import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.streams import START, FakeHost
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.run import Run
from watchtrain.model.table import Table
from watchtrain.records import tables
from watchtrain.records.stacks import Frame, Site


def reread(host):
    """The same run, from all its bytes at once."""
    run = Run()
    run.feed(host.stream, bytes(host.data))
    return run


@given(st.lists(st.tuples(st.sampled_from(["step", "log"]), st.sets(st.sampled_from("abc"))), max_size=30))
def test_the_last_value_at_a_step_stands_whether_read_live_or_later(calls):
    host, expected = FakeHost(), {}
    for value, (call, names) in enumerate(calls):
        values = dict.fromkeys(sorted(names), float(value))
        if call == "step":
            host.steps(**values)
        elif values:
            host.log(values)
        for name in names:
            expected.setdefault(name, {})[host.step] = value
    for run in (host.run, reread(host)):
        assert {name: dict(zip(*run.curve(name)[::2], strict=True)) for name in run.metrics} == expected


def test_steps_that_a_resume_repeats_are_kept_but_leave_the_lineage():
    host = FakeHost()
    host.steps(10, loss=1.0)
    host.step = 6
    host.steps(6, loss=2.0)
    assert len(host.run.curve("loss").steps) == 16
    lineage = host.run.curve("loss", lineage=True)
    assert lineage.steps.tolist() == list(range(1, 13))
    assert lineage.values.tolist() == [1] * 6 + [2] * 6


def test_rows_sent_twice_count_once():
    host = FakeHost()
    start = len(host.data)
    host.steps(50, loss=1.0)
    host.run.feed(host.stream, bytes(host.data[start:]))
    assert len(host.run.curve("loss").steps) == host.run.lead.history.pace.total("steps") == 50


def test_a_requeued_run_continues_even_on_a_host_whose_clock_is_behind():
    first = FakeHost()
    first.steps(10, seconds=1.0, loss=2.0)
    first.end("killed")
    second = FakeHost(run=first.run, attempt=1, host="other", time=START - 500)
    second.step = 10
    second.steps(5, seconds=1.0, loss=1.0)
    assert first.run.state == "running"
    assert first.run.curve("loss").steps.tolist() == list(range(1, 16))
    assert timing.wall_seconds(first.run.lead) == 15


def test_a_bounded_run_stays_small_and_keeps_its_shape_and_first_nan():
    host = FakeHost(run=Run(keep=64))
    site = Site(Frame("train.py", 1, "f", True), "", tables.TRAINING, False, False)
    for block in range(200):
        losses = np.linspace(block, block + 1, 500)
        losses[7] = math.nan if block == 3 else losses[7]
        host.steps(500, loss=losses, unrelated=0.0)
        for _ in range(5):
            host.sample(site, 10.0)
    curve = host.run.curve("loss")
    assert len(curve.steps) <= 128
    assert curve.steps[0] < 10_000
    np.testing.assert_allclose(curve.values, curve.steps / 500, atol=0.1)
    assert host.run.metrics == ["loss"]
    assert host.run.lead.history.non_finite["loss"].first_step == 1508
    assert host.run.lead.profile.seconds() == {site: 10_000}


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=8), max_size=8))
def test_a_table_is_ordered_by_time_whatever_the_order_of_arrival(batches):
    table, expected = Table(), {}
    for number, times in enumerate(batches):
        table.extend(("time", "value"), np.array([times, [number] * len(times)], float))
        expected |= dict.fromkeys(times, number)
    assert list(zip(table.time, table["value"], strict=True)) == sorted(expected.items())


def test_wall_time_splits_into_shares_and_the_eta_includes_validation():
    host = FakeHost(total_steps=2000)
    for _ in range(10):
        host.phase(tables.VALIDATION, 3.0)
        host.phase(tables.CHECKPOINT, 1.0)
        host.phase("plotting", 6.0)
        host.steps(100, seconds=0.1, wait=0.04)
    expected = {"data_wait": 0.2, "compute": 0.3, "validation": 0.15, "checkpoint": 0.05, "other": 0.3}
    assert timing.shares(host.run.lead) == pytest.approx(expected, abs=1e-4)
    assert timing.eta_seconds(host.run) == pytest.approx(200, rel=0.06)


def test_a_wait_that_was_not_measured_is_unknown():
    host = FakeHost()
    host.steps(5, wait=math.nan)
    assert timing.pace(host.run.lead).wait_seconds is None


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (formatting.duration(0.0412), "41 ms"),
        (formatting.duration(0.99996), "1 s"),
        (formatting.duration(1080), "18 min"),
        (formatting.duration(7300), "2 h 02 min"),
        (formatting.duration(None), formatting.UNKNOWN),
        (formatting.size(9.1 * 2**30), "9.1 GiB"),
        (formatting.number(math.nan), "NaN"),
        (formatting.ranks([4, 0, 1, 2]), "ranks 0-2, 4"),
        (formatting.printable("a\x1b[2J\u202eb\n"), "a\\x1b[2J\\u202eb\\n"),
    ],
)
def test_words(shown, expected):
    assert shown == expected
