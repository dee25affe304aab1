"""Every step's loss tensor is stored, and each keeps its autograd graph.

expect: memory-leak
names: history['loss']
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    x = torch.randn(2048, 64)
    loader = DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=16, shuffle=True)
    model = nn.Sequential(
        *[m for _ in range(12) for m in (nn.Linear(64, 64), nn.LayerNorm(64))], nn.Linear(64, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    history = {"loss": []}
    end = time.process_time() + 12
    while time.process_time() < end:
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            history["loss"].append(loss)


main()
