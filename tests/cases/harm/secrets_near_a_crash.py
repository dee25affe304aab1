"""Secrets in neighbouring lines and in a URL without a scheme are not stored. All are made up.

expect: crash
status: 1
holds: not stored("Zq81madeup77Xk20")
holds: "Zq81madeup77Xk20" not in text + str(report)
"""

import argparse

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _step in range(100):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
API_KEY: str = "Zq81madeup77Xk20AAA"
parser = argparse.ArgumentParser()
parser.add_argument("--wandb-key", default="Zq81madeup77Xk20BBB")
raise ConnectionError(f"Max retries exceeded with url: /shard.tar?X-Amz-Signature={API_KEY}")
