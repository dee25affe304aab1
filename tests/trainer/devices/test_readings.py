"""The allocator's figures, and the GPU's wait for batches."""

import itertools

import pytest
import torch

from tests.support.fake_cuda import GIB
from watchtrain.records import tables
from watchtrain.records.hardware import GPU_TIMED, GPU_WAIT, CudaDevice


def test_nothing_is_read_before_the_script_starts_cuda(cuda, devices):
    devices.on_tick(0.0)
    devices.close(0.0)
    assert (cuda.stats_read, devices.active) == (0, False)


def test_only_cards_in_use_are_recorded_about_once_a_second(cuda, devices, recorded):
    cuda.tensor(0.0, card=1)
    for tenth in range(100):
        devices.on_tick(1 + tenth / 10)
    rank = recorded()
    assert rank.facts(CudaDevice) == [CudaDevice(0, "GPU-0001", 40 * GIB, 0.5)]
    assert {card: len(table) for card, table in rank.tables(tables.ALLOCATOR).items()} == {"GPU-0001": 10}
    assert (cuda.stats_read, cuda.current) == (12, 0)


def test_the_figures_of_an_oom_are_read_at_the_close(cuda, devices, recorded):
    cuda.tensor(0.0)
    devices.on_tick(0.0)
    cuda.held[0].update(allocated=38 * GIB, reserved=39 * GIB, peak=38.5 * GIB, retries=2, ooms=1)
    devices.close(0.0)
    table = recorded().table(tables.ALLOCATOR, "GPU-0000")
    names = "allocated_bytes", "reserved_bytes", "peak_bytes", "retries", "ooms"
    assert [table.last(name) for name in names] == [38 * GIB, 39 * GIB, 38.5 * GIB, 2, 1]


def test_an_allocator_without_figures_does_not_stop_the_values(cuda, devices, monkeypatch):
    def refuse(card):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")

    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", refuse)
    got = []
    devices.read_later(cuda.tensor(1.0), got.append)
    devices.on_tick(0.0)
    assert got == [1.0]


def train(cuda, devices, waits, gpu_seconds, *, syncs=False, steps=1500, between=lambda step: None):
    """Drives `devices` as the recorder does. Returns the number of fetches that were timed."""
    cuda.tensor(0.0)
    polled, timed = -1.0, 0
    for step, wait in enumerate(itertools.islice(itertools.cycle(waits), steps)):
        timed += devices.active
        if devices.active:
            devices.fetch_began()
        cuda.advance(wait)
        if devices.active:
            devices.fetch_ended()
        done = cuda.launch(gpu_seconds)
        # The host runs ahead only until the queue of launches is full.
        cuda.advance(max(done - cuda.now - (0 if syncs else 3 * gpu_seconds), 0.0))
        between(step)
        if cuda.now > polled + 0.1:
            devices.on_tick(polled := cuda.now)
    return timed


@pytest.mark.parametrize(
    ("waits", "syncs", "share"),
    [([0.015], False, 0.0), ([0.015], True, 15 / 35), ([0.05], False, 0.6), ([0.24, 0, 0, 0], True, 0.75)],
    ids=["hidden behind queued work", "exposed by a sync", "starved", "late once in four"],
)
def test_the_wait_is_what_the_card_really_waited(cuda, devices, recorded, waits, syncs, share):
    train(cuda, devices, waits, 0.02, syncs=syncs)
    rank = recorded()
    assert rank.counter_total(GPU_WAIT) / rank.counter_total(GPU_TIMED) == pytest.approx(share, abs=0.03)


def test_another_phase_is_no_part_of_a_span(cuda, devices, recorded):
    def validate(step):
        if step % 10 == 9:
            devices.phase_changed()
            cuda.advance(2.0)
            devices.phase_changed()

    train(cuda, devices, [0.02], 0.02, syncs=True, steps=300, between=validate)
    rank = recorded()
    assert rank.counter_total(GPU_WAIT) / rank.counter_total(GPU_TIMED) == pytest.approx(0.5, abs=0.01)


def test_few_short_steps_are_timed_and_events_are_reused(cuda, devices):
    assert train(cuda, devices, [0.001], 0.001, syncs=True, steps=10_000) < 300
    assert cuda.events < 70


def test_a_card_that_never_answers_or_fails_costs_a_bounded_number_of_events(cuda, devices):
    cuda.tensor(0.0)
    cuda.launch(float("inf"))
    for second in range(500):
        devices.on_tick(second)
        if devices.active:
            devices.fetch_began()
            devices.fetch_ended()
    assert cuda.events <= 130
    cuda.failed = True
    devices.fetch_began()
    assert not devices.active
