"""Two losses go into a defaultdict under computed keys, and the lists start afresh with each epoch.

expect: memory-leak
names: metrics[
"""

import time
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def run_epoch(model, loader, optimizer):
    metrics = defaultdict(list)
    for (x,) in loader:
        parts = {"reconstruction": F.mse_loss(model(x), x), "size": model[0].weight.abs().mean()}
        optimizer.zero_grad()
        sum(parts.values()).backward()
        optimizer.step()
        for name, value in parts.items():
            metrics[name].append(value)  # cause
    return {name: float(sum(values) / len(values)) for name, values in metrics.items()}


model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 64))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
loader = DataLoader(TensorDataset(torch.randn(6000, 64)), batch_size=32)
end = time.process_time() + 5
while time.process_time() < end:
    print(run_epoch(model, loader, optimizer))
