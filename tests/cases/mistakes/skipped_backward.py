"""Zero-loss batches skip backward, so their graph is still alive during the next forward pass.

Memory looks flat until the first such batch, then the peak holds two sets of activations.

expect: skipped-backward
allow: slowdown
"""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

anchors = torch.randn(4096, 32)
triplets = TensorDataset(anchors, anchors + 0.6 * torch.randn_like(anchors), torch.randn_like(anchors))
loader = DataLoader(triplets, batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 32))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
criterion = nn.TripletMarginLoss(margin=0.5)
end = time.process_time() + 10
while time.process_time() < end:
    for anchor, positive, negative in loader:
        loss = criterion(model(anchor), model(positive), model(negative))
        if loss.item() == 0:
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
