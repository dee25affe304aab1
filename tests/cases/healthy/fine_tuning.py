"""A backbone is loaded with strict=False, kept frozen in eval mode, then unfrozen with BatchNorm in eval.

The optimizer holds every parameter from the start, and an auxiliary head is never used.

expect: nothing
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Linear(32, 384),
            nn.BatchNorm1d(384),
            nn.ReLU(),
            nn.Linear(384, 384),
            nn.BatchNorm1d(384),
            nn.ReLU(),
        )
        self.aux = nn.Linear(384, 100)
        self.fc = nn.Sequential(nn.Dropout(0.2), nn.Linear(384, 4))

    def forward(self, x):
        return self.fc(self.backbone(x))


torch.manual_seed(0)
torch.save({k: v for k, v in Net().state_dict().items() if not k.startswith("fc.")}, "pretrained.pth")
x = torch.randn(14800, 32)
y = (x[:, 0] + 0.2 * torch.randn(14800) > 0).long() * 2 + (x[:, 1].abs() > 0.67).long()
train_loader = DataLoader(TensorDataset(x[:12800], y[:12800]), batch_size=64, shuffle=True)
val_loader = DataLoader(TensorDataset(x[12800:], y[12800:]), batch_size=250)

model = Net()
model.load_state_dict(torch.load("pretrained.pth"), strict=False)
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
optimizer = torch.optim.Adam(
    [
        {"params": model.backbone.parameters(), "lr": 2e-4},
        {"params": [*model.fc.parameters(), *model.aux.parameters()]},
    ],
    lr=2e-3,
)
for epoch in range(9):
    model.train()
    model.backbone.eval()
    model.backbone.requires_grad_(epoch >= 4)
    total = 0.0
    for inputs, targets in train_loader:
        optimizer.zero_grad()
        loss = criterion(model(inputs), targets)
        loss.backward()
        optimizer.step()
        total += loss.item()
    model.eval()
    with torch.inference_mode():
        val = sum(criterion(model(a), b).item() for a, b in val_loader) / len(val_loader)
    print(f"epoch {epoch} train {total / len(train_loader):.4f} val {val:.4f}")
