"""One pass from easy to hard samples: the training loss rises by design while the validation loss falls.

expect: nothing
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
centres = torch.randn(40, 64) * 0.5


def draw(noise):
    labels = torch.randint(40, (len(noise),))
    return TensorDataset(centres[labels] + noise[:, None] * torch.randn(len(noise), 64), labels)


train_loader = DataLoader(draw(torch.linspace(0.4, 1.3, 128000)), batch_size=64, shuffle=False)
val_loader = DataLoader(draw(torch.full((2000,), 1.3)), batch_size=500)
model = nn.Sequential(nn.Linear(64, 384), nn.GELU(), nn.Linear(384, 384), nn.GELU(), nn.Linear(384, 40))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

total = 0.0
for step, (x, y) in enumerate(train_loader, 1):
    loss = criterion(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    total += loss.item()
    if step % 200 == 0:
        model.eval()
        with torch.no_grad():
            val = sum(criterion(model(a), b).item() for a, b in val_loader) / len(val_loader)
        model.train()
        print(f"step {step} train {total / 200:.4f} val {val:.4f}")
        total = 0.0
