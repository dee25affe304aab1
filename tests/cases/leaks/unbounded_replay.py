"""A replay memory with no capacity.

expect: memory-leak
names: self.memory
"""

import random
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Agent:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(2048, 128), nn.ReLU(), nn.Linear(128, 1))
        self.optimizer = torch.optim.Adam(self.net.parameters(), 1e-4)
        self.memory = []

    def remember(self, state, reward):
        self.memory.append((state, reward))  # cause

    def learn(self):
        if len(self.memory) < BATCH_SIZE:
            return
        states, rewards = zip(*random.sample(self.memory, BATCH_SIZE), strict=True)
        loss = F.mse_loss(self.net(torch.from_numpy(np.stack(states)))[:, 0], torch.tensor(rewards))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


BATCH_SIZE, agent = 32, Agent()
end = time.process_time() + 6
while time.process_time() < end:
    state = np.random.randn(2048).astype(np.float32)
    agent.remember(state, float(state[0]))
    agent.learn()
