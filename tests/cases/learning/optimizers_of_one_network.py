"""Both of a GAN's optimizers are built from the critic's parameters.

expect: not-learning
names: own model
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

generator = nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 64))
critic = nn.Sequential(nn.Linear(64, 512), nn.LeakyReLU(), nn.Linear(512, 1))
for_critic = torch.optim.Adam(critic.parameters(), 2e-4)
for_generator = torch.optim.Adam(critic.parameters(), 2e-4)  # cause
end = time.process_time() + 3
while time.process_time() < end:
    made = generator(torch.randn(64, 16))
    for_critic.zero_grad()
    (F.softplus(-critic(torch.randn(64, 64) + 1)) + F.softplus(critic(made.detach()))).mean().backward()
    for_critic.step()
    for_generator.zero_grad()
    F.softplus(-critic(made)).mean().backward()
    for_generator.step()
