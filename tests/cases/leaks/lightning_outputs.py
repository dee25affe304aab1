"""A LightningModule collects each step's outputs and never clears them.

expect: memory-leak
names: outputs
"""

import time

import lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 1))
        self.outputs = []

    def training_step(self, batch, index):
        predictions = self.net(batch[0])
        loss = F.mse_loss(predictions, batch[1])
        self.outputs.append({"loss": loss, "predictions": predictions})  # cause
        time.sleep(0.005)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3)


x = torch.randn(4096, 64)
trainer = lightning.Trainer(max_epochs=5, logger=False, enable_checkpointing=False)
trainer.fit(Model(), DataLoader(TensorDataset(x, x[:, :1] * 2), batch_size=32))
