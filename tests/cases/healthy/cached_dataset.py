"""The dataset caches samples during the first epoch, then memory is flat. Validates and saves each epoch.

expect: nothing
"""

import io
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Cached(Dataset):
    def __init__(self, count):
        self.cache = [None] * count

    def __len__(self):
        return len(self.cache)

    def __getitem__(self, index):
        if self.cache[index] is None:
            self.cache[index] = torch.zeros(16_384)
            self.cache[index][:64] = torch.randn(64)
        x = self.cache[index][:64]
        return x, x[:1] * 2


train, validation = (
    DataLoader(Cached(3072), batch_size=16, shuffle=True),
    DataLoader(Cached(256), batch_size=16),
)
model = nn.Sequential(
    nn.Linear(64, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 1)
)
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
losses = []
end = time.process_time() + 12
while time.process_time() < end:
    for training, loader in ((True, train), (False, validation)):
        model.train(training)
        for inputs, targets in loader:
            with torch.set_grad_enabled(training):
                loss = nn.functional.mse_loss(model(inputs), targets)
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            losses.append(loss.item())
    torch.save(model.state_dict(), io.BytesIO())
