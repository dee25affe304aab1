"""REINFORCE keeps an episode's log-probabilities, with their graphs, until its one update.

expect: nothing
"""

import random
import time

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 128), nn.Dropout(0.2), nn.ReLU(), nn.Linear(128, 2))
        self.saved_log_probs, self.rewards = [], []

    def forward(self, x):
        return self.net(x).softmax(-1)


policy = Policy()
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
end = time.process_time() + 5
while time.process_time() < end:
    for _ in range(random.choice((5, 5, 5, 5, 20, 200))):
        state = torch.randn(8)
        choice = torch.distributions.Categorical(policy(state))
        action = choice.sample()
        policy.saved_log_probs.append(choice.log_prob(action))
        policy.rewards.append(float(action == (state[0] > 0)) - 0.5)
    loss = -(torch.stack(policy.saved_log_probs) * torch.tensor(policy.rewards)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    del policy.rewards[:], policy.saved_log_probs[:]
