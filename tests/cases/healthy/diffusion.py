"""A diffusion model: a noisy loss that is flat after the start, a zeroed last layer and an EMA copy.

expect: nothing
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)
alpha_bar = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(34, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, 2)
        )
        nn.init.zeros_(self.body[-1].weight)

    def forward(self, x, t):
        angles = t[:, None] * torch.logspace(-3, -0.5, 16)
        return self.body(torch.cat([x, angles.sin(), angles.cos()], 1))


model = Denoiser()
ema = copy.deepcopy(model).eval().requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
total = 0.0
for step in range(1, 4001):
    angle = torch.rand(16) * 6.283
    x0 = torch.stack([angle.cos(), angle.sin()], 1) * 1.4
    t, noise = torch.randint(1000, (16,)), torch.randn(16, 2)
    a = alpha_bar[t, None]
    loss = nn.functional.mse_loss(model(a.sqrt() * x0 + (1 - a).sqrt() * noise, t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        for slow, fast in zip(ema.parameters(), model.parameters(), strict=False):
            slow.lerp_(fast, 0.005)
    total += loss.item()
    if step % 500 == 0:
        print(f"step {step} loss {total / 500:.4f}")
        total = 0.0
