"""Strict export and TorchScript must never meet a hook.

expect: nothing
"""

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _step in range(100):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
torch.export.export(model.eval(), (torch.ones(2, 4),), strict=True)


@torch.jit.script
def differentiate(x: torch.Tensor):
    torch.autograd.backward([(x * x).sum()])
