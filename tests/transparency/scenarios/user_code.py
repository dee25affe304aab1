"""watchtrain calls none of the script's own code: every call is counted, and the counts are printed."""

import random
from collections import Counter

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler

from .registry import HOOKS_ONLY, scenario
from .training import Job, new_dataset, new_loader, new_model

_calls = Counter()
_METHODS = (
    *("__len__", "__iter__", "__getitem__", "__contains__", "__bool__", "__eq__", "__hash__", "__sizeof__"),
    *("__str__", "__repr__", "__format__", "keys", "values", "items", "state_dict"),
    *("parameters", "named_parameters", "buffers", "modules", "named_modules", "children"),
)
_TEMPTING_PROPERTIES = ("shape", "nbytes", "batch_size", "dataset", "device", "name", "module")


def _counted(base):
    """A subclass that counts the calls of its methods, of its properties and of `__getattr__`."""

    def count(name, function):
        def counting(self, *arguments, **options):
            _calls[f"{base.__name__}.{name}"] += 1
            return function(self, *arguments, **options)

        return counting

    def missing(self, name="property"):
        raise AttributeError(name)

    members = {name: count(name, getattr(base, name)) for name in _METHODS if getattr(base, name, None)}
    members["__getattr__"] = count("__getattr__", getattr(base, "__getattr__", missing))
    members["__class__"] = property(count("__class__", type))
    if not issubclass(base, DataLoader):  # which sets some of these itself
        members |= {name: property(count(name, missing)) for name in _TEMPTING_PROPERTIES}
    return type(base.__name__, (base,), members)


def _print_calls():
    for name, count in sorted(_calls.items()):
        print(name, count)


class Samples(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.randn(4), torch.randn(1)


class Stream(IterableDataset):
    def __len__(self):
        return 64

    def __iter__(self):
        return ((torch.randn(4), torch.randn(1)) for _ in range(64))


class Order(Sampler):
    def __init__(self):
        pass

    def __len__(self):
        return 64

    def __iter__(self):
        return iter(random.sample(range(64), 64))


class Buckets:
    """Its length is known only by making its batches, which draws random numbers."""

    def __iter__(self):
        for _ in range(8):
            yield random.sample(range(64), 8)

    def __len__(self):
        return sum(1 for _ in self)


@scenario()
def dataset(watch):
    Job(watch, loader=new_loader(_counted(Samples)())).fit()
    _print_calls()


@scenario()
def iterable_dataset(watch):
    Job(watch, loader=new_loader(_counted(Stream)())).fit()
    _print_calls()


@scenario()
def sampler(watch):
    Job(watch, loader=new_loader(sampler=_counted(Order)())).fit()
    _print_calls()


@scenario()
def batch_sampler(watch):
    Job(watch, loader=DataLoader(new_dataset(), batch_sampler=_counted(Buckets)())).fit()
    _print_calls()


@scenario()
def loader(watch):
    Job(watch, loader=_counted(DataLoader)(new_dataset(), batch_size=8)).fit()
    _print_calls()


@scenario()
def dataset_of_random_length(watch):
    class Resampling(Samples):
        def __len__(self):
            return 60 + random.randrange(8)

    Job(watch, loader=new_loader(Resampling())).fit()


@scenario(ways=("bare", "api"))
def source_that_is_no_loader(watch):
    buckets = _counted(Buckets)()
    for _ in range(3):
        for rows in watch.wrap(buckets):
            watch.step(1 / (1 + sum(rows)))
    _print_calls()


class Batch:
    def __init__(self, inputs, targets):
        self.inputs = inputs
        self.targets = targets

    def __len__(self):
        return len(self.inputs)


def _train_on_batches(watch, pack, unpack):
    def collate(rows):
        return pack(*torch.utils.data.default_collate(rows))

    class Model(nn.Linear):
        def forward(self, batch):
            return super().forward(unpack(batch))

    job = Job(watch, Model(4, 1), new_loader(collate_fn=collate))
    for batch in job.batches():
        job.step(batch, torch.zeros(8, 1))
    job.model.eval()
    with torch.no_grad():
        print([job.model(batch).sum().item() for batch in job.batches(1)])
    _print_calls()


@scenario()
def batch_object(watch):
    _train_on_batches(watch, _counted(Batch), lambda batch: batch.inputs)


@scenario()
def batch_of_a_list_subclass(watch):
    kind = _counted(list)
    _train_on_batches(watch, lambda *tensors: kind(tensors), lambda batch: batch[0])


@scenario()
def batch_of_a_dict_subclass(watch):
    kind = _counted(dict)
    _train_on_batches(watch, lambda x, y: kind(inputs=x, targets=y), lambda batch: batch["inputs"])


@scenario(ways=HOOKS_ONLY)
def batch_of_a_tensor_subclass(watch):
    class Image(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            _calls[torch.overrides.resolve_name(function) or function.__name__] += 1
            return super().__torch_function__(function, types, args, kwargs)

    _train_on_batches(watch, lambda inputs, _: inputs.as_subclass(Image), lambda batch: batch)


@scenario()
def module(watch):
    layers = _counted(nn.Linear)(4, 8), _counted(nn.BatchNorm1d)(8), _counted(nn.Dropout)(), nn.Linear(8, 1)
    Job(watch, _counted(nn.Sequential)(*layers)).fit()
    _print_calls()


@scenario()
def optimizer(watch):
    model = new_model()
    Job(watch, model, optimizer=_counted(torch.optim.SGD)(model.parameters(), 0.01)).fit()
    _print_calls()


@scenario()
def growing_variables(watch):
    class Secretive:
        def __getattribute__(self, name):
            _calls[f"Secretive.{name}"] += 1
            return super().__getattribute__(name)

    job = Job(watch)
    key_kind = _counted(str)
    history = _counted(list)()
    by_name = _counted(dict)()
    holder = Secretive()
    records = []
    holder.records = records
    for step, batch in enumerate(job.batches(12)):
        loss = job.step(*batch)
        history.append(loss)
        by_name[key_kind(step)] = torch.zeros(50_000)
        records.append(_counted(Batch)(*batch))
    _print_calls()
