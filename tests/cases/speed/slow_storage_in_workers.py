"""Each sample waits for a slow file server, in two loader workers.

expect: input-bound
names: num_workers
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 10_000

    def download(self, index):
        time.sleep(0.006)  # cause
        return torch.randn(32)

    def __getitem__(self, index):
        features = self.download(index)
        return features, features[:1]


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-3)

    def fit(self, loader):
        for number, (features, target) in enumerate(loader):
            self.optimizer.zero_grad()
            nn.functional.mse_loss(self.model(features), target).backward()
            self.optimizer.step()
            if number == 220:
                break


if __name__ == "__main__":
    Trainer().fit(DataLoader(Remote(), batch_size=16, num_workers=2, multiprocessing_context="spawn"))
