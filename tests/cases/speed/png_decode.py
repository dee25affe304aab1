"""Large PNGs are decoded in the training process (no loader workers).

expect: input-bound
names: num_workers
"""

import io
import time

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self):
        file = io.BytesIO()
        Image.fromarray(np.random.randint(0, 255, (400, 400, 3), dtype=np.uint8)).save(file, "PNG")
        self.png = file.getvalue()

    def __len__(self):
        return 256

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.png)).convert("RGB")  # cause
        pixels = torch.from_numpy(np.array(image)[:16, :16].copy()).float() / 255
        return pixels.permute(2, 0, 1), pixels.mean(2)


model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
loader = DataLoader(Photos(), batch_size=8)
end = time.process_time() + 10
while time.process_time() < end:
    for images, masks in loader:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(images).squeeze(1), masks)
        loss.backward()
        optimizer.step()
