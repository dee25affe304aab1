"""A DQN whose replay buffer is a list that is far from full. It acts in eval mode between updates.

expect: nothing
"""

import copy
import random
import time

import torch
import torch.nn.functional as F
from torch import nn


class Transitions:
    def __init__(self, capacity):
        self.capacity, self.items, self.position = capacity, [], 0

    def push(self, *transition):
        if len(self.items) < self.capacity:
            self.items.append(None)
        self.items[self.position] = transition
        self.position = (self.position + 1) % self.capacity


net = nn.Sequential(nn.Linear(2048, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 4))
target = copy.deepcopy(net)
optimizer = torch.optim.Adam(net.parameters(), 1e-4)
experience, state, step = Transitions(100_000), torch.randn(2048), 0
end = time.process_time() + 6
while time.process_time() < end:
    with torch.no_grad():
        action = net(state[None]).argmax()
    following = torch.randn(2048)
    experience.push(state, action, state[0] + torch.randn(()), following)
    state, step = following, step + 1
    if step < 40:
        continue
    states, actions, rewards, followings = map(
        torch.stack, zip(*random.sample(experience.items, 32), strict=True)
    )
    with torch.no_grad():
        next_val = target(followings).max(1).values
    loss = F.smooth_l1_loss(net(states).gather(1, actions[:, None])[:, 0], rewards + 0.5 * next_val)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 200 == 0:
        target.load_state_dict(net.state_dict())
