"""A conv net learns to tell the direction of noisy stripes. The argument picks what goes wrong."""

import argparse
import io
import math
import threading

import numpy as np
import psutil
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import watchtrain

CLASSES, SIZE, BATCH_SIZE, EPOCHS = 12, 32, 64, 150
CORRUPT_AFTER_SAMPLES = 25_000


class Stripes(Dataset):
    def __init__(self, count, scenario="healthy"):
        self.count, self.scenario, self.served = count, scenario, 0
        self.grid = torch.stack(torch.meshgrid(*[torch.arange(SIZE)] * 2, indexing="ij")).float()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.served += 1
        label = index % CLASSES
        angle = math.pi * label / CLASSES
        wave = self.grid[0] * math.cos(angle) + self.grid[1] * math.sin(angle)
        image = torch.sin(0.6 * wave + 6.28 * torch.rand(())) + 4 * torch.randn(1, SIZE, SIZE)
        if self.scenario == "starved":
            image += 0.01 * float(np.median(np.random.rand(300, 300)))  # a costly augmentation
        if self.scenario == "hanging" and self.served == CORRUPT_AFTER_SAMPLES:
            file_lock = threading.Lock()
            file_lock.acquire()
            file_lock.acquire()  # a retry that forgot to release the lock
        return image, label


def build_model():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 5, stride=2, padding=2), nn.BatchNorm2d(outputs), nn.ReLU()

    layers = *block(1, 32), *block(32, 64), *block(64, 64)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))


def main(scenario):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # A GPU gets through this small model far faster than one process can draw its images.
    workers = min(8, psutil.cpu_count()) if device == "cuda" else 1
    workers = {"starved": 0, "hanging": 1}.get(scenario, workers)
    torch.set_num_threads(1)
    train = DataLoader(
        Stripes(6400, scenario), BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    validation = DataLoader(Stripes(768), BATCH_SIZE)
    model = build_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(train))
    seen_features = []
    # The leak is real, so the demo stops before it can hurt the machine.
    most_kept_bytes, kept_bytes = psutil.virtual_memory().available // 4, 0

    watch = watchtrain.start(scenario, total_steps=EPOCHS * len(train))
    for _ in range(EPOCHS):
        model.train()
        for images, labels in watch.wrap(train):
            features = model[:3](images.to(device))
            logits = model[3:](features)
            loss = nn.functional.cross_entropy(logits, labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            accuracy = (logits.argmax(1) == labels.to(device)).float().mean()
            watch.step(loss, accuracy=accuracy, lr=schedule.get_last_lr()[0])
            if scenario == "leaking":
                seen_features.append(features.detach())
                kept_bytes += features.nbytes
                if kept_bytes > most_kept_bytes:
                    return

        model.eval()
        with torch.no_grad():
            for images, labels in watch.wrap(validation, phase="validation"):
                logits, labels = model(images.to(device)), labels.to(device)
                accuracy = (logits.argmax(1) == labels).float().mean()
                watch.step(nn.functional.cross_entropy(logits, labels), accuracy=accuracy)
        with watch.phase("checkpoint"):
            torch.save(model.state_dict(), io.BytesIO())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=("healthy", "starved", "leaking", "hanging"))
    main(parser.parse_args().scenario)
