"""The weights are updated by hand, while an optimizer that was built is never used.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(2048, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
unused = torch.optim.SGD(model.parameters(), 0.01)
end = time.process_time() + 4
while time.process_time() < end:
    for inputs, targets in loader:
        model.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        for parameter in model.parameters():
            parameter.data -= 0.003 * parameter.grad
