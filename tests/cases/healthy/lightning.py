"""Validation outputs are collected and cleared, as Lightning's guide has it.

expect: nothing
"""

import lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Linear(1024, 64))
        self.outputs = []

    def training_step(self, batch, index):
        loss = F.mse_loss(self.net(batch), batch)
        self.log("train_loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        self.outputs.append(self.net(batch) - batch)

    def on_validation_epoch_end(self):
        self.log("val_loss", torch.cat(self.outputs).square().mean())
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-4)


loaders = [DataLoader(torch.randn(count, 64), batch_size=32) for count in (4096, 512)]
lightning.Trainer(max_epochs=5).fit(Model(), *loaders)
