"""The collate function pads in a Python loop.

expect: input-bound
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader


def collate(rows):
    padded = torch.zeros(len(rows), 96)
    for row, tokens in enumerate(rows):
        for column, token in enumerate(tokens):
            padded[row, column] = token  # cause
    return padded


sentences = [torch.randn(64 + number % 32).tolist() for number in range(4000)]
model = nn.Sequential(nn.Linear(96, 256), nn.Tanh(), nn.Linear(256, 96))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.process_time() + 9
while time.process_time() < end:
    for batch in DataLoader(sentences, batch_size=64, shuffle=True, collate_fn=collate):
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
