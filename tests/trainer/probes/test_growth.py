"""The search on real variables and graphs, with looks at chosen steps, and the rule's word on it."""

import collections
import linecache
import sys
import weakref

import numpy as np
import pytest
import torch

from tests.support.streams import FakeHost
from watchtrain.records import tables
from watchtrain.records.encoder import one_row
from watchtrain.rules import leaks, variable_use
from watchtrain.trainer.probes import variables
from watchtrain.trainer.probes.growth import GrowthSearch

WEIGHT = torch.nn.Parameter(torch.ones(2048))
TREES = {__file__: variable_use.parse(linecache.getlines(__file__))}


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(variables, "MAX_SECONDS", 60.0)


def leaks_of(step, steps=140, epoch_steps=10**9, worker=False):
    """Calls `step(number, loss)` for each step, and returns the finding that stands at the end, or None."""
    search, host = GrowthSearch(0, worker=worker), FakeHost(rules=leaks.RULES)
    for number in range(1, steps + 1):
        (loss := (WEIGHT * 2).square().mean()).backward()
        step(number, loss)
        host.steps(1, seconds=0.25)
        if number % epoch_steps == 0:
            host.add(
                one_row(tables.EPOCHS, 0, "", tables.EPOCH_COLUMNS, (host.now, number, 1, epoch_steps, 0))
            )
        if number % 19 == 0:
            for growth in search.look(sys._getframe(), [], number / 100 if worker else number, host.now):
                if not growth.subject.startswith(("host", "search")):
                    host.add(growth, variable_use.use_of(growth, TREES))
            host.judge()
    return host.firing.get("memory-leak")


def line_of(finding):
    return linecache.getline(finding.where.file, finding.where.line).strip()


def test_kept_losses_are_named_with_their_line_and_growth():
    history = {"loss": [], "figures": [], "detached": []}

    def step(number, loss):
        history["figures"].append(loss.item())
        history["detached"].append(loss.detach())
        history["loss"].append(loss)

    leak = leaks_of(step)
    assert leak.message.startswith("history['loss'] keeps tensors with their autograd graphs")
    assert leak.message.endswith("4 graph nodes a step")
    assert (line_of(leak), "same goes" in leak.advice) == ('history["loss"].append(loss)', False)


def test_a_running_sum_is_named_and_the_average_of_it_is_not():
    class Meter:
        __slots__ = ("average", "total")

        def update(self, number, loss):
            self.total += loss
            self.average = self.total / number

    meter = Meter()
    meter.total = 0
    leak = leaks_of(lambda number, loss: meter.update(number, loss))
    assert leak.message.startswith("meter.total (self.total) carries the autograd graph")
    assert "average" not in leak.advice


def test_a_view_from_before_the_loop_makes_no_chain():
    view, latest = WEIGHT.view(32, 64), {}
    assert not leaks_of(lambda number, loss: latest.update(value=(view + loss).exp().sum()))


def test_a_variable_that_cannot_be_read_does_not_end_the_search():
    weight = torch.nn.Parameter(torch.ones(2, 2))
    with torch.no_grad():
        row = weight[0]
        weight += 1
    with pytest.raises(RuntimeError):
        assert row.grad_fn
    odd, behind = [row, torch.ones(2).to_sparse(), torch.ones(2, device="meta")], []
    assert leaks_of(lambda number, loss: behind.append((odd, loss))).message.startswith("behind keeps")


def test_kept_arrays_give_their_size():
    outputs = []
    leak = leaks_of(lambda number, loss: outputs.append((number, np.zeros(1024))))
    assert leak.message == "outputs grows by 8 KiB of memory a step"


def test_a_workers_growth_is_measured_by_the_second():
    samples = []
    leak = leaks_of(lambda number, loss: samples.append(np.zeros(1024)), worker=True)
    assert leak.message == "samples grows by 200 KiB a step in each loader worker"


def test_what_a_variable_is_called_decides_nothing():
    cache, by_number = [], {}

    def step(number, loss):
        cache.append(np.zeros(4096))
        by_number[number] = np.zeros(1024)
        if len(cache) > 64:
            loss.item()

    leak = leaks_of(step)
    assert leak.message.startswith("cache grows")
    assert leak.advice.endswith("The same goes for by_number.")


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
    reservoir, other, room = [], [], 10_000

    def step(number, loss):
        if number < room:
            reservoir.append(torch.zeros(4096))
        if len(other) == room:
            return
        other.append(torch.zeros(4096))

    assert not leaks_of(step, epoch_steps=30)


def test_a_cache_leaks_only_if_it_goes_on_growing_over_epochs():
    def with_keys(keys):
        stored = {}
        return lambda number, loss: stored.setdefault(number % keys, torch.zeros(4096))

    assert not leaks_of(with_keys(40), epoch_steps=40)
    assert leaks_of(with_keys(10**9), epoch_steps=40).message.startswith("stored grows")


def test_a_leak_that_stops_is_cleared():
    kept = []
    assert not leaks_of(lambda number, loss: number < 100 and kept.append(loss), steps=700)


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
    assert (found.message.split()[0], ran) == ("growing", [])


def test_a_look_keeps_nothing_alive_and_leaves_the_scripts_locals_alone():
    def frees():
        batch = torch.ones(3)
        held = weakref.ref(batch)
        GrowthSearch(0, worker=False).look(sys._getframe(), [], 1, 0)
        del batch
        return held() is None

    def keeps_settings(rate):
        settings = locals()
        GrowthSearch(0, worker=False).look(sys._getframe(), [], 1, 0)
        return settings

    assert frees()
    assert keeps_settings(0.1) == {"rate": 0.1}


def test_arguments_cells_and_locals_are_read_under_their_names():
    free = [1]

    def inner(argument, shared):
        local, cell, gone = [4], [5], [6]
        del gone
        found = {variable.name: variable.value for variable in variables.walk(sys._getframe())}
        return found, lambda: (shared, cell, free, local)

    found = inner([2], [3])[0]
    assert [found.get(name) for name in ("free", "argument", "shared", "local", "cell", "gone")] == [
        *([number] for number in range(1, 6)),
        None,
    ]


def test_a_huge_object_or_module_costs_no_more_than_a_small_one(monkeypatch):
    class Bag:
        pass

    looked_at = []
    monkeypatch.setattr(
        variables, "kind_of", lambda value, real=variables.kind_of: looked_at.append(1) or real(value)
    )
    bag = Bag()
    vars(bag).update((f"field{number}", []) for number in range(50_000))
    scope = dict(vars(bag), bag=bag, variables=variables, sys=sys)
    found = eval(compile("list(variables.walk(sys._getframe()))", __file__, "eval"), scope)
    assert "bag.field0" in [variable.name for variable in found]
    assert len(looked_at) < 20_000


def test_a_walk_ends_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(variables, "MAX_SECONDS", 0.0)
    many = {str(outer): {str(inner): [] for inner in range(100)} for outer in range(100)}
    assert 0 < len(list(variables.walk(None, [many]))) <= 32
