"""Features are concatenated onto one tensor for the whole run.

expect: memory-leak
names: all_features
allow: slowdown
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(1024, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=16)
body, head = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 256)), nn.Linear(256, 1)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 1e-4)
all_features = torch.empty(0, 256)
end = time.process_time() + 6
while time.process_time() < end:
    for inputs, targets in loader:
        features = body(inputs)
        loss = F.mse_loss(head(features), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        all_features = torch.cat([all_features, features.detach()])  # cause
