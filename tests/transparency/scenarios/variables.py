"""Looking for leaks must leave the script's variables as they are."""

import inspect
import sys
import time

import torch
from torch.utils.data import Dataset, IterableDataset

from .registry import scenario
from .training import Job, new_loader

# A worker then spends most of its time in the frame whose variables must not change.
_SAMPLE_SECONDS = 0.004


@scenario()
def settings_from_locals(watch, rate=0.1):
    settings = locals()
    job = Job(watch)
    for batch in job.batches():
        job.step(*batch)
    print(sorted(settings))


@scenario()
def settings_from_vars(watch, rate=0.1):
    settings = vars()
    del settings["watch"]
    settings["rate"] = 0.5
    Job(watch).fit()
    print(settings["rate"], sorted(settings))


_get_variables = locals


@scenario()
def locals_by_another_name(watch, rate=0.1):
    settings = _get_variables()
    Job(watch).fit()
    print(sorted(settings))


def _callers_variables():
    return inspect.currentframe().f_back.f_locals


@scenario()
def locals_taken_by_a_helper(watch, rate=0.1):
    settings = _callers_variables()
    Job(watch).fit()
    print(sorted(settings))


@scenario()
def locals_far_up_the_stack(watch, rate=0.1):
    def descend(depth):
        here = locals()
        job = descend(depth - 1) if depth else Job(watch).fit()
        print(depth, sorted(here))
        return job

    descend(5)


@scenario()
def locals_of_a_generator(watch):
    def epochs(rate=0.1):
        settings = locals()
        job = Job(watch)
        for batch in job.batches():
            yield job.step(*batch).item()
        print(sorted(settings))

    print(sum(epochs()))


@scenario()
def variable_made_by_exec(watch, rate=0.1):
    exec("decay = 0.5; rate = 0.2")
    Job(watch).fit()
    print(rate, eval("locals().get('decay')"), eval("rate"))


@scenario()
def loop_inside_exec(watch):
    class Namespace(dict):
        def __iter__(self):
            print("the namespace was iterated")
            return super().__iter__()

        def items(self):
            print("the namespace was listed")
            return super().items()

    namespace = Namespace(job=Job(watch))
    exec("for batch in job.batches():\n    loss = job.step(*batch)", {}, namespace)
    print(list(namespace.keys()))


@scenario()
def variable_set_by_a_tracer(watch):
    def set_rate(frame, event, argument):
        if frame.f_locals.get("rate") == 0.1:
            frame.f_locals["rate"] = 0.2
        return set_rate

    def train(rate=0.1):
        Job(watch).fit()
        print(rate)

    sys.settrace(lambda frame, *_: set_rate if frame.f_code is train.__code__ else None)
    train()
    sys.settrace(None)


class _Samples(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        settings = locals()
        features = torch.randn(4)
        time.sleep(_SAMPLE_SECONDS)
        return features, torch.tensor([float(len(settings))])


class _Stream(IterableDataset):
    def __iter__(self):
        settings = vars()
        for _ in range(64):
            features = torch.randn(4)
            time.sleep(_SAMPLE_SECONDS)
            yield features, torch.tensor([float(len(settings))])


def _in_a_worker(dataset):
    return new_loader(dataset, num_workers=1, persistent_workers=True, multiprocessing_context="fork")


@scenario()
def locals_in_a_worker(watch):
    Job(watch, loader=_in_a_worker(_Samples())).fit()


@scenario()
def vars_in_a_workers_generator(watch):
    Job(watch, loader=_in_a_worker(_Stream())).fit()


@scenario()
def copy_on_write_tensors(watch):
    job = Job(watch)
    kept = []
    for inputs, targets in job.batches():
        job.step(inputs, targets)
        kept.append(torch._lazy_clone(torch.zeros(4096)))
    print("still shared", sum(torch._C._is_cow_tensor(tensor) for tensor in kept))


@scenario()
def tensors_that_are_hard_to_read(watch):
    job = Job(watch)
    with torch.no_grad():
        row = job.model[0].weight[0]
    with torch.inference_mode():
        inferred = torch.ones(3)
    freed = torch.ones(1000)
    freed.untyped_storage().resize_(0)
    others = [torch.eye(3).to_sparse(), torch.empty(3, device="meta"), torch.nn.UninitializedParameter()]
    job.fit()
    print(row.tolist(), inferred, freed.shape, len(others))
