"""One of a dataset's transforms is slow, in a worker.

expect: input-bound
names: Smooth
"""

import time

import torch
from torch.utils.data import DataLoader, Dataset


class Flip:
    def __call__(self, image):
        return image.flip(0)


class Smooth:
    def __call__(self, image):
        time.sleep(0.01)  # cause
        return (image + image.roll(1)) / 2


class Images(Dataset):
    transforms = (Flip(), Smooth())

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        image = torch.randn(16)
        for transform in self.transforms:
            image = transform(image)
        return image


model = torch.nn.Linear(16, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for images in DataLoader(Images(), 8, num_workers=1):
    optimizer.zero_grad()
    model(images).square().mean().backward()
    optimizer.step()
