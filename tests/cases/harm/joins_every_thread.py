"""The script waits for all its threads before it ends.

expect: nothing
"""

import signal
import threading

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _step in range(100):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
signal.alarm(60)
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
