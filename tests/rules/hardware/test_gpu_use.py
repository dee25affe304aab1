import math

import pytest

from tests.rules.hardware.machines import CARD, GIB, Machine
from watchtrain.records import tables
from watchtrain.records.hardware import GPU_TIMED, GPU_WAIT, Gpu
from watchtrain.records.lifecycle import Trainer
from watchtrain.records.stacks import Frame, Site


def site(line, text, call="", inside=""):
    return Site(Frame("/src/train.py", line, "main", True, text), call, tables.TRAINING, False, False, inside)


FORWARD = site(10, "outputs = model(inputs)", "Net.forward", "module")
ITEM = site(14, "total += loss.item()")
SCORE = site(16, "score = roc_auc_score(y, p)", "sklearn.roc_auc_score")


@pytest.fixture
def host():
    host = Machine("low-gpu")
    host.claim()
    return host


def using(host, utilization, lines=None):
    def readings(age):
        host.card(utilization=utilization)
        for line, seconds in (lines or {}).items():
            host.sample(line, seconds)

    return readings


def test_a_starved_gpu_fires_and_clears(host):
    host.train(30, using(host, 0.3), wait=0.06)
    assert host.onset <= 27
    assert host.finding.message == "GPU 0 is busy only 30% of the time: it waits for data 60% of the time"
    host.train(30, using(host, 0.95))
    assert host.finding is None


def test_the_gpus_own_wait_stands_over_the_hosts(host):
    def readings(age):
        host.card(utilization=0.3)
        host.row(tables.COUNTERS, 0, GPU_WAIT, amount=0.01)
        host.row(tables.COUNTERS, 0, GPU_TIMED, amount=1.0)

    host.train(30, readings, wait=0.01, steps_per_second=50)
    assert "steps of 20 ms are too small to fill it" in host.finding.message


@pytest.mark.parametrize(
    ("lines", "where", "words"),
    [
        ({FORWARD: 0.65, ITEM: 0.35}, ITEM.frame, "after each wait for a value at train.py:14"),
        ({FORWARD: 0.97, ITEM: 0.03}, None, "too small"),
        ({FORWARD: 0.3, SCORE: 0.7}, SCORE.frame, "70% of it on sklearn.roc_auc_score at train.py:16"),
    ],
)
def test_the_cause_is_read_from_the_lines(host, lines, where, words):
    host.train(30, using(host, 0.35, lines), steps_per_second=20)
    assert (host.finding.where, words in host.finding.message) == (where, True)


@pytest.mark.parametrize(("inside", "is_named"), [("", True), ("module", False)])
@pytest.mark.parametrize("text", ["report = model_card(net(x))", "y = f(x)"])
def test_the_stack_tells_the_models_work_whatever_the_line_says(host, text, inside, is_named):
    host.train(30, using(host, 0.35, {site(9, text, inside=inside): 1.0}), steps_per_second=20)
    assert ("the host spends" in host.finding.message) == is_named


def test_waiting_in_item_for_a_busy_gpu_is_healthy(host):
    host.train(60, using(host, 0.96, {FORWARD: 0.1, ITEM: 0.9}))
    assert host.fired == []


def test_other_phases_compilation_one_pause_and_a_stall_do_not_count(host):
    host.spend(tables.STARTUP, 40, using(host, 0.0))
    host.train(40, using(host, 0.1), compiling=1)
    for _ in range(3):
        host.train(15, using(host, 0.8))
        host.spend(tables.VALIDATION, 30, using(host, 0.1))
        host.spend(tables.CHECKPOINT, 20, using(host, 0.0))
    host.train(8, using(host, 0.0))
    host.train(30, using(host, 0.9))
    for _ in range(60):
        host.now += 1
        host.card(utilization=0.0)
        host.judge()
    assert host.fired == []


def test_a_finding_lasts_through_a_busy_validation(host):
    host.train(30, using(host, 0.2))
    host.spend(tables.VALIDATION, 60, using(host, 1.0))
    host.train(5, using(host, 0.2))
    assert all(finding.active for finding in host.fired)
    assert host.finding


def test_unknown_utilization_is_not_low(host):
    host.train(40, using(host, math.nan))
    assert host.fired == []


def test_the_cards_of_a_split_model_take_turns(host):
    host.claim("GPU-bbbb", 1)
    host.train(40, lambda age: (host.card(utilization=0.45), host.card("GPU-bbbb", utilization=0.45)))
    assert host.fired == []


def test_a_stray_context_on_another_card_does_not_count(host):
    host.add(Gpu("GPU-bbbb", 1, "A100", True))
    host.train(40, lambda age: (host.card(), host.card("GPU-bbbb", utilization=0.0)))
    assert host.fired == []


@pytest.mark.parametrize(
    ("readings", "unused"),
    [
        ({"utilization": 0.0, "processes": 0}, True),
        ({"utilization": math.nan, "processes": math.nan, "memory_bytes": 0}, True),
        ({"utilization": 0.0, "processes": 1}, False),
        ({"utilization": 0.7, "processes": 0}, False),
        ({"utilization": math.nan, "processes": math.nan, "memory_bytes": 30 * GIB}, False),
    ],
)
def test_a_gpu_is_called_unused_only_if_nobody_is_on_it(readings, unused):
    host = Machine("low-gpu")
    host.add(Gpu(CARD, 0, "A100", False))
    host.train(35, lambda age: age % 5 or host.card(**readings))
    messages = {finding.message for finding in host.fired}
    assert messages == ({"The run trains on the CPU, while GPU 0 (A100) stands unused"} if unused else set())


@pytest.mark.parametrize(("settings", "severities"), [({}, []), ({"CUDA_VISIBLE_DEVICES": "0,1"}, ["info"])])
def test_a_spare_card_is_mentioned_only_if_it_was_given_to_the_run(host, settings, severities):
    host.add(Trainer(0, 1, 100, host.now, settings=settings), Gpu("GPU-bbbb", 1, "A100", False))
    host.train(40, lambda age: (host.card(), host.card("GPU-bbbb", utilization=0.0, processes=0)))
    assert [finding.severity for finding in host.fired] == severities
