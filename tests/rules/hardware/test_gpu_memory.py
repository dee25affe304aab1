import math

import pytest

from tests.rules.hardware.machines import CARD, GIB, MIB, Machine
from tests.support.streams import START
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice, Gpu, GpuUser
from watchtrain.records.observations import LargestBatch


@pytest.fixture
def host():
    host = Machine("gpu-oom-risk")
    host.claim()
    return host


def leak(host, rate=100 * MIB):
    return lambda age: host.allocator(2 * GIB + rate * age, 12 * GIB + rate * age)


def test_a_leak_is_forecast_for_when_the_peak_meets_the_card(host):
    host.train(40, leak(host))
    assert host.onset <= 25
    assert host.finding.subject == CARD
    assert host.finding.message.startswith("GPU 0's memory is full in about 4 min, near step 2,8")
    assert host.finding.forecast.full_time - START == pytest.approx(27.5 * GIB / (100 * MIB), rel=0.02)
    assert host.finding.forecast.limit_bytes == pytest.approx(39.5 * GIB)
    host.train(40, lambda age: host.allocator(2 * GIB, 16 * GIB))
    assert host.finding is None


def test_a_memory_fraction_is_the_limit(host):
    host.claim(fraction=0.5)
    host.train(30, leak(host))
    assert host.finding.forecast.full_time - START == pytest.approx(8 * GIB / (100 * MIB), rel=0.03)


def test_the_allocator_alone_is_enough_without_nvml():
    host = Machine("gpu-oom-risk")
    host.add(CudaDevice(0, CARD, 40 * GIB))

    def readings(age):
        held = 100 * MIB * age
        host.row(tables.ALLOCATOR, 0, CARD, allocated_bytes=held, reserved_bytes=held, peak_bytes=held)

    host.train(30, readings)
    assert host.finding.message.startswith("The GPU's memory is full in about 6 min")


def test_nvml_alone_shows_a_leak_but_a_card_that_a_library_has_filled_is_no_risk():
    host = Machine("gpu-oom-risk")
    host.add(Gpu(CARD, 0, "A100", True))
    host.train(60, lambda age: host.card(memory_bytes=39.8 * GIB))
    assert host.fired == []
    host = Machine("gpu-oom-risk")
    host.add(Gpu(CARD, 0, "A100", True))
    host.train(30, lambda age: host.card(memory_bytes=200 * MIB * age))
    assert host.finding.forecast.full_time - START == pytest.approx(40 * GIB / (200 * MIB), rel=0.03)


@pytest.mark.parametrize("peak", [20 * GIB, 39.4 * GIB], ids=["a true peak", "cuDNN's trials at the start"])
def test_a_cache_that_fills_the_card_is_no_risk(host, peak):
    host.train(200, lambda age: host.allocator(3 * GIB, peak, min(20 * GIB + 300 * MIB * age, 39.4 * GIB)))
    assert host.fired == []


def test_warm_up_validation_and_their_first_failed_allocations_are_no_risk(host):
    host.spend(
        tables.STARTUP, 30, lambda age: host.allocator(age * GIB / 2, age * GIB, retries=age, ooms=age)
    )
    for _ in range(3):
        host.train(30, lambda age: host.allocator(15 * GIB, 30 * GIB, retries=30, ooms=30))
        began = host.age
        host.spend(
            tables.VALIDATION,
            30,
            lambda age, began=began: host.allocator(
                15 * GIB + 200 * MIB * (age - began), 30 * GIB, retries=30, ooms=30
            ),
        )
    assert host.fired == []


def test_thin_headroom_names_an_outsized_batch(host):
    host.train(20, lambda age: host.allocator(3 * GIB, 20 * GIB))
    host.add(LargestBatch(0, "8×8192", 65536, 16384, 201))
    host.train(10, lambda age: host.allocator(3 * GIB, 38.5 * GIB))
    assert host.finding.message == (
        "GPU 0 has only 1 GiB to spare at the run's peak: "
        "the batch of step 201 (8×8192) was 4.0 times the usual size"
    )


def test_allocator_retries_fire_and_clear(host):
    host.train(60, lambda age: host.allocator(3 * GIB, 30 * GIB, 39 * GIB, retries=age // 50))
    assert host.fired == []
    host.train(20, lambda age: host.allocator(3 * GIB, 30 * GIB, 39 * GIB, retries=age - 60))
    assert "expandable_segments" in host.finding.advice
    host.train(80, lambda age: host.allocator(3 * GIB, 30 * GIB, 39 * GIB, retries=20))
    assert host.finding is None


def test_a_caught_oom_is_told(host):
    host.train(30, lambda age: host.allocator(3 * GIB, 30 * GIB, ooms=age > 20))
    assert "ran out of memory 1 time" in host.finding.message


@pytest.mark.parametrize("ids_match", [True, False])
def test_another_process_that_takes_the_card_is_a_risk(host, ids_match):
    host.train(30, lambda age: host.allocator(3 * GIB, 16 * GIB))
    unknown = {} if ids_match else {"others_memory_bytes": math.nan, "processes": 2}
    if ids_match:
        host.add(Gpu(CARD, 0, "A100", True, (GpuUser(4242, "python", 18 * GIB),)))
    host.train(15, lambda age: host.allocator(3 * GIB, 16 * GIB, others=18 * GIB, **unknown))
    who = "another process (python, pid 4242)" if ids_match else "another process"
    assert host.finding.message == f"GPU 0 has 5.5 GiB to spare, since {who} took 18 GiB"
    host.train(25, lambda age: host.allocator(3 * GIB, 16 * GIB))
    assert host.finding is None


def test_a_neighbour_that_leaves_room_is_no_risk(host):
    host.train(90, lambda age: host.allocator(3 * GIB, 10 * GIB, others=(10 + 4 * (age > 40)) * GIB))
    assert host.fired == []


def test_a_neighbour_that_grows_is_named_in_the_forecast(host):
    host.train(30, lambda age: host.allocator(3 * GIB, 10 * GIB, others=100 * MIB * age))
    assert "another process grows by 100 MiB a second" in host.finding.message


def test_only_the_leaking_rank_and_card_are_named():
    host = Machine("gpu-oom-risk", ranks=(0, 1))
    host.claim()
    host.claim("GPU-bbbb", 1, rank=1)

    def readings(age):
        host.allocator(GIB, 10 * GIB)
        host.allocator(GIB + 100 * MIB * age, 10 * GIB + 100 * MIB * age, card="GPU-bbbb", rank=1)

    host.train(30, readings)
    assert {(finding.subject, finding.rank) for finding in host.fired} == {("GPU-bbbb", 1)}
