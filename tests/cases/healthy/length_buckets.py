"""Batches are sorted by length, so each epoch gets slower and the next starts quick again.

expect: nothing
"""

import time

import torch
from torch import nn

model = nn.LSTM(16, 96, batch_first=True)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.process_time() + 22
while time.process_time() < end:
    for length in range(10, 250):
        sequence = torch.randn(32, length, 16)
        loss = (model(sequence)[0][..., :16] - sequence.tanh()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"length {length} loss {loss.item():.3f}")
