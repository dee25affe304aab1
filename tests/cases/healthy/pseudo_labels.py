"""Two loaders feed each step, and the model labels one batch itself, in train mode and without autograd.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.randn(2048, 64)
labelled = DataLoader(TensorDataset(x, x[:, :4].argmax(1)), batch_size=32, shuffle=True)
unlabelled = DataLoader(TensorDataset(torch.randn(700, 64)), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(64, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, 4))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
others = iter(unlabelled)
end = time.process_time() + 4
while time.process_time() < end:
    for inputs, targets in labelled:
        try:
            (extra,) = next(others)
        except StopIteration:
            others = iter(unlabelled)
            (extra,) = next(others)
        with torch.no_grad():
            guesses = model(extra).argmax(1)
        loss = F.cross_entropy(model(inputs), targets) + 0.1 * F.cross_entropy(model(extra), guesses)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
