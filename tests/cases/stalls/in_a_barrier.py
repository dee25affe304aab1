"""Only rank 0 calls the barrier that follows its checkpoint.

expect: stall
names: rank
ranks: 2
stop-after: 240
"""

import torch
from torch import nn

torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1)))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
side = torch.distributed.new_group()
for step in range(100_000):
    features = torch.randn(64, 64)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), features[:, :1]).backward()
    optimizer.step()
    if step == 300 and torch.distributed.get_rank() == 0:
        torch.save(model.state_dict(), "last.pt")
        torch.distributed.barrier(side)  # cause
