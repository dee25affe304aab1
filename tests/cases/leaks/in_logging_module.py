"""A class of the script's keeps a record for each step, with the loss tensor in it. Steps are slow.

expect: memory-leak
names: records
"""

import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


@dataclass
class Record:
    step: int
    loss: torch.Tensor


class History:
    def __init__(self):
        self.records = []

    def add(self, loss):
        self.records.append(Record(len(self.records), loss))  # cause


def fit(model, loader, history):
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    end = time.process_time() + 7
    for x in loader:
        loss = F.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.add(loss)
        if time.process_time() > end:
            return


images = torch.randn(64, 3, 64, 64)
layers = nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 3, 1)
fit(nn.Sequential(*layers), DataLoader(images, 8, sampler=[index % 64 for index in range(80_000)]), History())
