"""The search on real variables and graphs, with looks at chosen steps."""

import collections
import sys
import weakref

import numpy as np
import pytest
import torch

from watchtrain.trainer.leaks import growth, variables
from watchtrain.trainer.leaks.growth import Growth

WEIGHT = torch.nn.Parameter(torch.ones(2048))


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(growth, "_MIN_GROWING_SECONDS", 0.0)
    monkeypatch.setattr(variables, "MAX_SECONDS", 60.0)


def leaks_of(step, steps=140, epoch_steps=10**9, worker=False):
    """Calls `step(number, loss)` for each step, and returns the leaks that stand at the end."""
    search, found = Growth(0, worker=worker), {}
    for number in range(1, steps + 1):
        (loss := (WEIGHT * 2).square().mean()).backward()
        step(number, loss)
        if number % 19 == 0:
            clock = number / 100 if worker else number
            found |= {
                leak.subject: leak for leak in search.look(sys._getframe(), [], clock, number // epoch_steps)
            }
    return {name: leak for name, leak in found.items() if leak.active}


def test_kept_losses_are_named_with_their_line_and_growth():
    history = {"loss": [], "figures": [], "detached": []}

    def step(number, loss):
        history["figures"].append(loss.item())
        history["detached"].append(loss.detach())
        history["loss"].append(loss)

    ((name, leak),) = leaks_of(step).items()
    assert (name, leak.holds, leak.where.text) == (
        "history['loss']",
        "graphs",
        'history["loss"].append(loss)',
    )
    assert (leak.items_per_step, leak.nodes_per_step, leak.items) == (1, 4, 133)


def test_a_running_sum_is_named_and_the_average_of_it_is_not():
    class Meter:
        __slots__ = ("average", "total")

        def update(self, number, loss):
            self.total += loss
            self.average = self.total / number

    meter = Meter()
    meter.total = 0
    (leak,) = leaks_of(lambda number, loss: meter.update(number, loss)).values()
    assert (leak.subject, leak.written, leak.holds) == ("meter.total", "self.total", "chain")


def test_a_view_from_before_the_loop_makes_no_chain():
    view, latest = WEIGHT.view(32, 64), {}
    assert not leaks_of(lambda number, loss: latest.update(value=(view + loss).exp().sum()))


@pytest.mark.parametrize("worker", [False, True])
def test_kept_arrays_give_their_size(worker):
    outputs = []
    (leak,) = leaks_of(lambda number, loss: outputs.append((number, np.zeros(1024))), worker=worker).values()
    assert (leak.subject, leak.holds, leak.worker) == ("outputs", "arrays", worker)
    assert leak.bytes_per_step == pytest.approx(8192 * (100 if worker else 1))


def test_what_is_bounded_or_shared_is_no_leak():
    ring, window, replay, views, loaded = collections.deque(maxlen=10_000), [], [], [], {}
    whole = torch.zeros(200, 4096)

    def step(number, loss):
        ring.append(loss)
        window.append(loss)
        if len(window) > 10_000:
            window.pop(0)
        if len(replay) < 10_000:
            replay.append(np.zeros(4096))
        views.append(whole[number])
        if number not in loaded:
            loaded[number] = torch.zeros(4096)

    assert not leaks_of(step)


def test_a_reservoir_that_fills_over_epochs_is_no_leak():
    kept, capacity = [], 10_000

    def step(number, loss):
        if number < capacity:
            kept.append(torch.zeros(4096))

    assert not leaks_of(step, epoch_steps=30)


def test_a_cache_leaks_only_if_it_goes_on_growing_over_epochs():
    def with_keys(keys):
        cache = {}
        return lambda number, loss: cache.setdefault(number % keys, torch.zeros(4096))

    assert not leaks_of(with_keys(40), epoch_steps=40)
    assert list(leaks_of(with_keys(10**9), epoch_steps=40)) == ["cache"]


def test_a_leak_that_stops_is_cleared():
    kept = []
    assert not leaks_of(lambda number, loss: number < 100 and kept.append(loss), steps=400)


def test_none_of_the_users_code_runs():
    ran = []

    class Nosy:
        def __getattribute__(self, name):
            ran.append(name)

        def __len__(self):
            ran.append("len")

        __iter__ = __repr__ = __reversed__ = __bool__ = __len__
        __dict__ = __class__ = property(__len__)

    class NosyList(Nosy, list):
        pass

    class NosyTensor(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *_, **__):
            ran.append(function)

    things, growing = [Nosy(), {Nosy(): 1}, torch.ones(2).as_subclass(NosyTensor)], NosyList()
    ran.clear()
    found = leaks_of(lambda number, loss: list.append(growing, (things, loss)))
    assert (list(found), ran) == (["growing"], [])


def test_a_look_keeps_nothing_alive_and_leaves_the_scripts_locals_alone():
    def frees():
        batch = torch.ones(3)
        held = weakref.ref(batch)
        Growth(0, worker=False).look(sys._getframe(), [], 1, 0)
        del batch
        return held() is None

    def keeps_settings(rate):
        settings = locals()
        Growth(0, worker=False).look(sys._getframe(), [], 1, 0)
        return settings["rate"]

    assert frees()
    assert keeps_settings(0.1) == 0.1


def test_a_walk_ends_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(variables, "MAX_SECONDS", 0.0)
    many = {str(outer): {str(inner): [] for inner in range(100)} for outer in range(100)}
    assert 0 < len(list(variables.walk(None, [many]))) <= 32
