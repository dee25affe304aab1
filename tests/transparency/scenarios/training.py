"""The small training job that most scenarios vary."""

import hashlib
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# watchtrain looks at the script a few times a second, so a job of 48 steps must last about a second.
PAUSE_SECONDS = 0.02
EPOCHS = 6


def new_model():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 1))


def new_dataset():
    return TensorDataset(torch.randn(64, 4), torch.randn(64, 1))


def new_loader(dataset=None, **options):
    return DataLoader(new_dataset() if dataset is None else dataset, batch_size=8, **options)


def print_weights(model):
    values = [tensor.tolist() for tensor in model.state_dict().values()]
    print("weights", hashlib.sha256(repr(values).encode()).hexdigest()[:16])


class Job:
    def __init__(self, watch, model=None, loader=None, optimizer=None):
        self.watch = watch
        self.model = new_model() if model is None else model
        self.loader = new_loader(shuffle=True) if loader is None else loader
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01) if optimizer is None else optimizer
        self.forward = self.model

    def batches(self, epochs=EPOCHS):
        for _ in range(epochs):
            for batch in self.watch.wrap(self.loader):
                yield batch
                time.sleep(PAUSE_SECONDS)

    def step(self, inputs, targets):
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.forward(inputs), targets)
        loss.backward()
        self.optimizer.step()
        self.watch.step(loss)
        return loss

    def validate(self):
        self.model.eval()
        with torch.no_grad():
            batches = self.watch.wrap(self.loader, phase="validation")
            losses = [nn.functional.mse_loss(self.forward(inputs), targets) for inputs, targets in batches]
        self.model.train()
        print("validation", sum(losses).item())

    def fit(self, epochs=EPOCHS):
        """Validates halfway and at the end."""
        for _ in range(2):
            for batch in self.batches(epochs // 2):
                self.step(*batch)
            self.validate()
        print_weights(self.model)
        return self
