"""The sampler tells from real stacks which part of torch a thread is in."""

import functools
import threading

import pytest

from watchtrain.records import tables
from watchtrain.trainer.sampling.fetch_frames import FetchFrames
from watchtrain.trainer.sampling.sampler import Sampler

torch = pytest.importorskip("torch")


def part_sampled_in(action):
    """`action` gets a function to call. It adds none of the user's lines to the stack."""
    sampler = Sampler(worker=False)
    thread = threading.get_ident()
    action(functools.partial(sampler.sample, thread, tables.TRAINING, False))
    ((site, _),) = sampler.report(thread)[0]
    return site.inside


def test_a_plain_line_is_in_no_part():
    assert part_sampled_in(lambda sample: sample()) == ""


def test_the_users_own_forward_is_in_a_module():
    class Net(torch.nn.Module):
        def forward(self, sample):
            sample()

    assert part_sampled_in(Net()) == "module"


def test_an_optimizer_counts_beneath_the_users_line_but_not_above_a_closure():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    assert part_sampled_in(optimizer.step) == "optimizer"
    assert part_sampled_in(lambda sample: optimizer.step(lambda: sample())) == ""


def test_a_generator_fetches_if_the_model_runs_outside_it_whatever_it_is_called():
    frames = FetchFrames()
    model = torch.nn.Linear.forward.__code__

    def apples():
        yield

    def data_loop():
        yield

    assert not frames.is_fetching([apples.__code__])
    assert not frames.is_fetching([model, data_loop.__code__])
    assert frames.is_fetching([apples.__code__, data_loop.__code__])
    assert not frames.is_fetching([data_loop.__code__])
