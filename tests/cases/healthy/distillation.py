"""A frozen teacher in train mode, an EMA copy, an unfrozen backbone left out of the optimizer, and
predictions that are collected for each epoch's metrics.

expect: nothing
"""

import collections
import copy
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def network():
    return nn.Sequential(
        nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 256)
    )


def data(count):
    return DataLoader(TensorDataset(torch.randn(count, 64)), batch_size=32)


teacher, student = network().requires_grad_(False), network()
average = copy.deepcopy(student)
optimizer = torch.optim.Adam(student[4].parameters(), 1e-3)
train, validation = data(40_000), data(512)
mean = sum(x.mean() for (x,) in validation)
recent, window, scalars = collections.deque(maxlen=5000), [], []
end = time.process_time() + 6
while time.process_time() < end:
    student.train()
    predictions = []
    for (x,) in train:
        with torch.no_grad():
            wanted = teacher(x)
        output = student(x)
        loss = F.mse_loss(output, wanted)
        student.zero_grad()
        loss.backward()
        optimizer.step()
        predictions.append(output.detach())
        recent.append(loss)
        scalars.append(loss.detach())
        window.append(wanted)
        if len(window) > 3000:
            window.pop(0)
    average.load_state_dict(student.state_dict())
    student.eval()
    with torch.inference_mode():
        print(sum(F.mse_loss(student(x), teacher(x)).item() for (x,) in validation))
