"""Full-batch training, whose validation loss is computed with autograd on.

expect: validation-with-grad
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

X_train, X_val = torch.randn(2048, 64), torch.randn(512, 64)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
end = time.process_time() + 3
while time.process_time() < end:
    model.train()
    optimizer.zero_grad()
    F.mse_loss(model(X_train), X_train[:, :1]).backward()
    optimizer.step()
    model.eval()
    val_loss = F.mse_loss(model(X_val), X_val[:, :1])  # cause
