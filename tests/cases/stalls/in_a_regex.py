"""A label parser backtracks for ever, with the GIL held.

expect: stall
stop-after: 240
"""

import re

import torch
from torch import nn


def parse(label):
    return re.fullmatch(r"(a+)+b", label)  # cause


model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for step in range(10_000):
    parse("ab" if step < 700 else "a" * 70)
    features = torch.randn(64, 64)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
