"""One loop body serves both phases, with neither eval() nor no_grad().

expect: validation-with-grad
allow: validation-in-train-mode
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(5000, 64)
parts = torch.utils.data.random_split(TensorDataset(x, x[:, :1].sin()), [4000, 1000])
loaders = {"train": DataLoader(parts[0], batch_size=32), "val": DataLoader(parts[1], batch_size=32)}
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Dropout(0.1), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
end = time.process_time() + 3
while time.process_time() < end:
    for phase, loader in loaders.items():
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = F.mse_loss(model(inputs), targets)
            if phase == "train":
                loss.backward()
                optimizer.step()
