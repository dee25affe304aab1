"""L-BFGS changes the input, not the network, whose weights get gradients all the same.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

features = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 3)).eval()
wanted = features(torch.randn(1, 3, 48, 48)).detach()
image = torch.randn(1, 3, 48, 48, requires_grad=True)
optimizer = torch.optim.LBFGS([image], lr=0.1, max_iter=4, history_size=5)


def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(features(image), wanted)
    loss.backward()
    return loss


end = time.process_time() + 4
while time.process_time() < end:
    optimizer.step(closure)
