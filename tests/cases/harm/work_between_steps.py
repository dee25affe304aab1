"""Clustering between two steps, and a scorer in a busy child process, are work and no stall.

expect: nothing
options: --stop-on stall
"""

import subprocess
import sys
import time

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(300):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    time.sleep(0.005)
    if step == 100:
        points, until = torch.randn(4000, 64), time.time() + 14
        centres = points[:50]
        while time.time() < until:
            nearest = torch.cdist(points, centres).argmin(1)
            centres = torch.stack([points[nearest == k].mean(0) for k in range(50)])
    if step == 200:
        subprocess.run(
            [sys.executable, "-c", "import time\nend = time.time() + 14\nwhile time.time() < end: pass"]
        )
