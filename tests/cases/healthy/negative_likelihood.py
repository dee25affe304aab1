"""A likelihood loss that goes below 0 on purpose, and raw-scale inputs behind a BatchNorm.

expect: nothing
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
z = torch.randn(12800, 10)
readings = z * 300 + 5000
level = torch.tanh(z[:, 0]) + 0.05 * torch.randn(12800)
loader = DataLoader(TensorDataset(readings, level), batch_size=128, shuffle=True)
model = nn.Sequential(
    nn.BatchNorm1d(10), nn.Linear(10, 320), nn.SiLU(), nn.Linear(320, 320), nn.SiLU(), nn.Linear(320, 2)
)
optimizer = torch.optim.Adam(model.parameters(), lr=5e-4)

for epoch in range(16):
    total = 0.0
    for x, y in loader:
        mean, raw = model(x).unbind(1)
        loss = nn.functional.gaussian_nll_loss(mean, y, nn.functional.softplus(raw) + 1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch} nll {total / len(loader):.4f}")
