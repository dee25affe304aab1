"""No loader and no eval(), with dropout called as a function.

expect: validation-in-train-mode
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(64, 256), nn.Linear(256, 1)

    def forward(self, x):
        return self.last(F.dropout(self.first(x).relu(), 0.5, training=self.training))


x_train, x_test = torch.randn(2048, 64), torch.randn(512, 64)
net = Net()
optimizer = torch.optim.Adam(net.parameters(), 1e-3)
end = time.process_time() + 3
while time.process_time() < end:
    for rows in torch.randperm(2048).split(64):
        optimizer.zero_grad()
        F.mse_loss(net(x_train[rows]), x_train[rows, :1]).backward()
        optimizer.step()
    with torch.no_grad():
        print(F.mse_loss(net(x_test), x_test[:, :1]).item())  # cause
