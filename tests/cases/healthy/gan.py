"""A GAN with batch norm that samples in train mode now and then, and keeps the samples.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

generator = nn.Sequential(nn.Linear(16, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 64))
critic = nn.Sequential(nn.Linear(64, 256), nn.LeakyReLU(), nn.Dropout(0.3), nn.Linear(256, 1))
for_generator, for_critic = (
    torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999)) for net in (generator, critic)
)
loader = DataLoader(TensorDataset(torch.randn(4096, 64) * 0.5 + 1), batch_size=64, shuffle=True)
test_noise, samples, history, step = torch.randn(1024, 16), [], [], 0
real, fake = torch.ones(64, 1), torch.zeros(64, 1)
end = time.process_time() + 6
while time.process_time() < end:
    for (data,) in loader:
        critic.zero_grad()
        F.binary_cross_entropy_with_logits(critic(data), real).backward()
        made = generator(torch.randn(64, 16))
        F.binary_cross_entropy_with_logits(critic(made.detach()), fake).backward()
        for_critic.step()
        generator.zero_grad()
        loss = F.binary_cross_entropy_with_logits(critic(made), real)
        loss.backward()
        for_generator.step()
        history.append(loss.item())
        step += 1
        if step % 50 == 0:
            with torch.no_grad():
                samples.append(generator(test_noise))
