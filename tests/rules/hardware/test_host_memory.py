import math

import pytest

from tests.rules.hardware.machines import GIB, MIB, Machine
from tests.support.streams import START
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.observations import LargestBatch

KIND = "host-oom-risk"


def follow(curve, seconds, noise=2 * MIB, limit=16 * GIB, **options):
    host = Machine(KIND, **options)
    host.train(seconds, lambda age: host.memory(GIB + curve(age) + noise * host.random.random(), limit=limit))
    return host


@pytest.mark.parametrize("rate", [50 * MIB, 100 * MIB])
def test_a_fast_leak_is_forecast_within_half_a_minute(rate):
    host = follow(lambda age: rate * age, 40, limit=24 * GIB)
    assert host.onset <= 25
    forecast = host.finding.forecast
    assert forecast.full_time - START == pytest.approx(23 * GIB / rate, rel=0.03)
    assert forecast.full_step == pytest.approx(10 * 23 * GIB / rate, rel=0.05)
    assert f"near step {forecast.full_step:,}: the trainer grows by" in host.finding.message


def test_a_slow_leak_under_noise_warns_early_and_turns_critical():
    host = follow(lambda age: 3 * MIB * age, 700, noise=80 * MIB, limit=3.5 * GIB)
    assert host.onset < 200
    assert (host.fired[0].severity, host.finding.severity) == ("warning", "critical")
    assert all(finding.active for finding in host.fired)


def test_a_leak_that_begins_late_is_found_and_clears_when_it_stops():
    host = follow(lambda age: 60 * MIB * min(max(age - 200, 0), 60), 330)
    assert 210 < host.onset < 230
    assert host.finding is None


@pytest.mark.parametrize(
    "curve",
    [
        lambda age: 400 * MIB * (age // 20),
        lambda age: 10 * MIB * age + 60 * MIB * (age % 30),
        lambda age: 20 * MIB * age + 5 * GIB * (age % 60 > 56),
    ],
    ids=["a jump each epoch", "under a sawtooth", "between spikes"],
)
def test_a_leak_is_found_beneath_other_patterns(curve):
    host = follow(curve, 300, epoch_seconds=30)
    assert host.finding.forecast


@pytest.mark.parametrize(
    ("curve", "options"),
    [
        (lambda age: 6 * GIB * (1 - math.exp(-age / 4)), {}),
        (lambda age: 8 * GIB * (1 - math.exp(-age / 60)), {}),
        (lambda age: 6 * GIB * (age > 50), {}),
        (lambda age: 6 * GIB * (age % 40 > 35), {}),
        (lambda age: 300 * MIB * (age % 7), {}),
        (lambda age: 100 * MIB * (age % 60), {"epoch_seconds": 60}),
        (lambda age: 100 * MIB * min(age, 120), {"epoch_seconds": 120}),
        (lambda age: 8 * MIB * min(age, 30), {}),
        (lambda age: 50 * MIB * age, {"total_steps": 2500}),
    ],
    ids=[
        "warm-up",
        "levelling off",
        "one jump",
        "spikes",
        "short teeth",
        "a tooth each epoch",
        "a cache filled in the first epoch",
        "a small cache with no loader known",
        "the run ends first",
    ],
)
def test_harmless_growth_is_no_risk(curve, options):
    assert follow(curve, 240, **options).fired == []


def test_a_cache_that_will_not_fit_is_a_risk_in_the_first_epoch():
    host = follow(lambda age: 100 * MIB * age, 30, epoch_seconds=300)
    assert host.finding.forecast


def test_growth_that_goes_on_after_the_first_epoch_is_a_leak():
    host = follow(lambda age: 60 * MIB * age, 70, epoch_seconds=40)
    assert 55 <= host.onset <= 62


def test_growth_with_a_known_holder_is_not_taken_for_a_cache():
    host = Machine(KIND, epoch_seconds=100)
    host.engine.firing["memory-leak", ""] = Finding("memory-leak", "warning", "kept grows", "")
    host.train(25, lambda age: host.memory(GIB + 60 * MIB * age))
    assert host.finding.forecast


def test_the_first_validation_may_fill_a_cache_too():
    host = Machine(KIND, epoch_seconds=20)
    host.loader(tables.VALIDATION, 400)

    def readings(age):
        host.memory(GIB + 100 * MIB * min(max(age - 20, 0), 40))

    for _ in range(3):
        host.train(20, readings)
        host.spend(tables.VALIDATION, 40, readings)
        host.spend(tables.CHECKPOINT, 5, lambda age: host.memory(9 * GIB))
    assert host.fired == []


def test_a_validation_that_will_not_fit_is_a_risk():
    host = Machine(KIND)
    host.loader(tables.VALIDATION, 4000)
    host.train(20, lambda age: host.memory(GIB))
    host.spend(tables.VALIDATION, 30, lambda age: host.memory(GIB + 100 * MIB * (age - 20)))
    assert host.finding.forecast


def test_loading_data_at_start_up_is_no_risk():
    host = Machine(KIND)
    host.spend(tables.STARTUP, 60, lambda age: host.memory(150 * MIB * age))
    host.train(40, lambda age: host.memory(9000 * MIB))
    assert host.fired == []


def test_growth_in_the_workers_is_told_from_the_trainer():
    host = Machine(KIND)
    host.train(30, lambda age: host.memory(GIB, workers=80 * MIB * age))
    assert "workers grow" in host.finding.message
    assert "NumPy" in host.finding.advice


def test_what_others_hold_shortens_the_forecast():
    host = Machine(KIND)
    host.train(30, lambda age: host.memory(100 * MIB * age, others=10 * GIB))
    assert host.finding.forecast.full_time - START == pytest.approx(6 * GIB / (100 * MIB), rel=0.05)


def test_thin_headroom_at_the_peak_names_an_outsized_batch_and_clears():
    host = Machine(KIND)
    host.add(LargestBatch(0, "32×4096", 4000, 1000, 77))
    host.train(20, lambda age: host.memory(15.6 * GIB if age == 10 else 8 * GIB))
    assert "410 MiB of 16 GiB free" in host.finding.message
    assert "32×4096" in host.finding.message
    host.train(75, lambda age: host.memory(8 * GIB))
    assert host.finding is None


def test_a_nearly_full_machine_matters_only_to_a_job_that_is_large_beside_the_rest():
    host = Machine(KIND)
    host.train(20, lambda age: host.memory(2 * GIB, limit=1000 * GIB, others=970 * GIB))
    assert host.fired == []
    host.train(10, lambda age: host.memory(2 * GIB, limit=1000 * GIB, others=997 * GIB))
    assert "others on this machine hold 997 GiB" in host.finding.message


def test_a_small_dev_shm_near_its_size_is_a_risk():
    host = Machine(KIND, epoch_seconds=100)
    host.train(10, lambda age: host.memory(GIB, shm=56 * MIB * (age % 2), shm_limit=64 * MIB))
    assert (host.finding.subject, "--shm-size" in host.finding.advice) == ("shm", True)


def test_kept_batches_that_fill_dev_shm_are_one_finding():
    host = Machine(KIND)
    host.train(30, lambda age: host.memory(GIB, shm=60 * MIB * age, shm_limit=8 * GIB))
    assert {finding.subject for finding in host.fired} == {"shm"}
    assert host.finding.forecast.limit_bytes == 8 * GIB


def test_a_run_that_has_finished_gets_no_new_forecast():
    host = follow(lambda age: 50 * MIB * age, 100, total_steps=1000)
    host.end()
    host.judge(final=True)
    assert host.fired == []
