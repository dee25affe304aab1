"""Truncated backpropagation with a detached state and no loader; the loss is estimated in eval mode.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Embedding(32, 64), nn.GRUCell(64, 128)
        self.drop, self.out = nn.Dropout(0.1), nn.Linear(128, 32)

    def forward(self, token, hidden):
        hidden = self.cell(self.embed(token), hidden)
        return self.out(self.drop(hidden)), hidden


def sequence_loss(hidden):
    text, total = (torch.randint(32, (16,)) + torch.arange(21)[:, None]) % 32, 0
    for position in range(20):
        logits, hidden = model(text[position], hidden)
        total += F.cross_entropy(logits, text[position + 1]) / 20
    return total, hidden


@torch.no_grad()
def estimate_loss():
    model.eval()
    losses = [sequence_loss(torch.zeros(16, 128))[0].item() for _ in range(5)]
    model.train()
    return sum(losses) / 5


model = Model()
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
hidden, step = torch.zeros(16, 128), 0
end = time.process_time() + 5
while time.process_time() < end:
    loss, hidden = sequence_loss(hidden.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if step % 40 == 0:
        print(estimate_loss())
