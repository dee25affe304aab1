"""The dict that locals() gave must stay as it was.

expect: nothing
holds: printed.strip() == '{"lr": 0.001, "steps": 2000}'
"""

import json

import torch


def train(lr=0.001, steps=2000):
    config = locals()
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for _step in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    print(json.dumps(config))


train()
