"""Gradients of 8 batches add up and are cleared by hand. NLLLoss gets log_softmax; the sampler is weighted.

expect: nothing
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

ACCUMULATE = 8
torch.manual_seed(0)
labels = torch.multinomial(torch.tensor([8.0, 4, 2, 1, 1]), 16000, replacement=True).sort().values
features = torch.randn(5, 64)[labels] * 0.3 + torch.randn(16000, 64)
sampler = WeightedRandomSampler(1 / labels.bincount()[labels].double(), 16000)
loader = DataLoader(TensorDataset(features, labels), batch_size=32, sampler=sampler)
model = nn.Sequential(
    nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 5), nn.LogSoftmax(dim=1)
)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)

for epoch in range(7):
    total = 0.0
    for i, (x, y) in enumerate(loader, 1):
        loss = F.nll_loss(model(x), y)
        (loss / ACCUMULATE).backward()
        total += loss.item()
        if i % ACCUMULATE == 0 or i == len(loader):
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            for p in model.parameters():
                p.grad = None
    print(f"epoch {epoch} loss {total / len(loader):.4f}")
