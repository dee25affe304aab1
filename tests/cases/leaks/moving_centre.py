"""A module keeps a moving average of its features, with their graphs.

expect: memory-leak
names: self.centre
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512))
        self.head = nn.Linear(512, 1)
        self.register_buffer("centre", torch.zeros(512))

    def forward(self, x):
        features = self.body(x)
        self.centre = 0.9 * self.centre + 0.1 * features.mean(0)  # cause
        return self.head(features)


net = Net()
optimizer = torch.optim.Adam(net.parameters(), 1e-4)
end = time.process_time() + 5
while time.process_time() < end:
    x = torch.randn(32, 64)
    loss = F.mse_loss(net(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
