"""Each fold has a new model, optimizer and loaders; its best weights and its predictions are kept.

expect: nothing
holds: len(runs) == 4
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(4096, 64)
y, best, predictions = x[:, :1].sin(), [], []
for fold in range(4):
    held = torch.arange(4096) % 4 == fold
    model = nn.Sequential(
        nn.Linear(64, 1024), nn.ReLU(), nn.Dropout(0.1), nn.Linear(1024, 256), nn.Linear(256, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    for _ in range(5):
        model.train()
        for inputs, targets in DataLoader(TensorDataset(x[~held], y[~held]), batch_size=32, shuffle=True):
            optimizer.zero_grad()
            F.mse_loss(model(inputs), targets).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            predictions.extend(model(inputs) for inputs in DataLoader(x[held], batch_size=32))
    best.append(copy.deepcopy(model.state_dict()))
