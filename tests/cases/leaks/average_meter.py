"""A meter object is updated with the loss tensor.

expect: memory-leak
names: self.sum
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class AverageMeter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.val = self.avg = self.sum = self.count = 0

    def update(self, val, n=1):
        self.val = val
        self.sum += val * n  # cause
        self.count += n
        self.avg = self.sum / self.count


class Trainer:
    def __init__(self):
        x = torch.randn(4096, 64)
        self.loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32)
        self.model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.Linear(512, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4)
        self.losses = AverageMeter()

    def epoch(self):
        for batch in self.loader:
            self.losses.update(self.step(*batch), len(batch[0]))

    def step(self, inputs, targets):
        loss = F.mse_loss(self.model(inputs), targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss


trainer = Trainer()
end = time.process_time() + 5
while time.process_time() < end:
    trainer.epoch()
