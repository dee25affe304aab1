"""The rate is zero for the whole first epoch and the last, and batches that skip backward free their graph.

expect: nothing
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(8192, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: min(epoch, 5 - epoch) / 2)
for _ in range(6):
    for inputs, targets in loader:
        output = model(inputs)
        loss = F.mse_loss(output, targets)
        if targets.mean() > 0.6:
            del loss, output
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    schedule.step()
