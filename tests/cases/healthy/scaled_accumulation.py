"""Gradient accumulation, a GradScaler and a warm-up that starts at a learning rate of zero.

expect: nothing
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(4096, 64)
loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 50))
scaler = torch.amp.GradScaler("cpu")
end = time.process_time() + 10
while time.process_time() < end:
    for index, (inputs, targets) in enumerate(loader):
        scaler.scale(nn.functional.mse_loss(model(inputs), targets) / 4).backward()
        if index % 4 == 3:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
