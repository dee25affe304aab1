"""One variable that cannot be read must not end the search for leaks.

expect: memory-leak
names: losses
"""

import time

import torch

model = torch.nn.Linear(64, 64)
opt = torch.optim.SGD(model.parameters(), 0.01)
with torch.no_grad():
    first_row = model.weight[0]
losses = []
for _step in range(500):
    loss = model(torch.randn(8, 64)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss)
    time.sleep(0.008)
