"""A GAN: two optimizers, a detach on purpose, losses that hover near ln 2 while the samples get better.

expect: nothing
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
real_data = torch.randn(12800, 2) * torch.tensor([0.5, 1.0]) + torch.tensor([2.0, -1.0])
loader = DataLoader(TensorDataset(real_data), batch_size=64, shuffle=True, drop_last=True)
G = nn.Sequential(
    nn.Linear(8, 128), nn.LeakyReLU(0.2), nn.Linear(128, 128), nn.LeakyReLU(0.2), nn.Linear(128, 2)
)
D = nn.Sequential(
    nn.Linear(2, 128),
    nn.LeakyReLU(0.2),
    nn.Linear(128, 128),
    nn.LeakyReLU(0.2),
    nn.Linear(128, 1),
    nn.Sigmoid(),
)
opt_g = torch.optim.Adam(G.parameters(), lr=1e-4, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(D.parameters(), lr=4e-4, betas=(0.5, 0.999))
bce = nn.BCELoss()
ones, zeros = torch.ones(64, 1), torch.zeros(64, 1)

for epoch in range(30):
    for (real,) in loader:
        fake = G(torch.randn(64, 8))
        D.zero_grad()
        loss_d = bce(D(real), ones) + bce(D(fake.detach()), zeros)
        loss_d.backward()
        opt_d.step()
        G.zero_grad()
        loss_g = bce(D(fake), ones)
        loss_g.backward()
        opt_g.step()
    with torch.no_grad():
        sample = G(torch.randn(2000, 8))
    print(f"epoch {epoch} D {loss_d.item():.3f} G {loss_g.item():.3f} mean {sample.mean():.2f}")
