"""torch refuses to move a sharded parameter to which anyone holds a weak reference.

expect: nothing
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _step in range(20):
    for _part in range(16):
        (model(torch.randn(8, 4)).square().mean() / 16).backward()
    optimizer.step()
    optimizer.zero_grad()
model.to("cpu")
dist.destroy_process_group()
