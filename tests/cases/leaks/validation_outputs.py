"""Each validation's outputs go into one list that is never emptied.

expect: memory-leak
names: self.val_outputs
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Experiment:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4)
        self.val_outputs = []

    def train(self, loader):
        self.model.train()
        for x in loader:
            self.optimizer.zero_grad()
            F.mse_loss(self.model(x), x).backward()
            self.optimizer.step()

    @torch.no_grad()
    def validate(self, loader):
        self.model.eval()
        for x in loader:
            self.val_outputs.append(self.model(x).numpy())  # cause


experiment = Experiment()
loaders = [DataLoader(torch.randn(count, 256), batch_size=32) for count in (4096, 1024)]
end = time.process_time() + 6
while time.process_time() < end:
    experiment.train(loaders[0])
    experiment.validate(loaders[1])
