"""step() is indented one level too little.

expect: not-learning
names: step()
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(2048, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
end = time.process_time() + 3
while time.process_time() < end:
    for inputs, targets in loader:
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
    optimizer.step()  # cause
