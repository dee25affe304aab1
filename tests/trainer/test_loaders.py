"""A loader's length is known after its first batch, with no call of the dataset's `__len__`."""

import pytest
from torch.utils import data
from tqdm import tqdm

from watchtrain.trainer.inspection.loaders import LoaderLength, loader_in


class Counting(data.Dataset):
    calls = 0

    def __len__(self):
        self.calls += 1
        return 103

    def __getitem__(self, index):
        return index


OPTIONS = {
    "in order": lambda dataset: {"batch_size": 10},
    "shuffled": lambda dataset: {"batch_size": 10, "shuffle": True, "drop_last": True},
    "unbatched": lambda dataset: {"batch_size": None},
    "workers": lambda dataset: {"batch_size": 4, "shuffle": True, "num_workers": 1},
    "a rank's part": lambda dataset: {"batch_size": 10, "sampler": data.DistributedSampler(dataset, 2, 0)},
    "a subset": lambda dataset: {"batch_size": 10, "sampler": data.SubsetRandomSampler(range(35))},
    "weighted": lambda dataset: {"sampler": data.WeightedRandomSampler([1] * 103, 7)},
    "batch sampler": lambda dataset: {
        "batch_sampler": data.BatchSampler(data.RandomSampler(dataset), 8, False)
    },
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("in_bar", [False, True])
def test_the_length_is_that_of_torch(options, in_bar):
    dataset = Counting()
    loader = data.DataLoader(dataset, **options(dataset))
    source = tqdm(loader, disable=True) if in_bar else loader
    iterator = iter(source)
    next(iterator)
    calls = dataset.calls
    batches = LoaderLength(loader_in(source)).batches(iterator)
    assert (dataset.calls, batches) == (calls, len(loader))


def test_a_sampler_of_the_scripts_leaves_it_unknown():
    loader = data.DataLoader(Counting(), sampler=(index for index in range(9)))
    iterator = iter(loader)
    next(iterator)
    assert LoaderLength(loader).batches(iterator) is None
