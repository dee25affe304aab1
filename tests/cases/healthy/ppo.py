"""Rollouts are collected without autograd, used for several updates, and cleared.

expect: nothing
"""

import time

import torch
import torch.nn.functional as F
from torch import nn


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(1024, 128), nn.LayerNorm(128), nn.Tanh())
        self.actor, self.critic = nn.Linear(128, 3), nn.Linear(128, 1)

    def evaluate(self, states):
        features = self.body(states)
        return torch.distributions.Categorical(logits=self.actor(features)), self.critic(features)[..., 0]


class Rollout:
    def __init__(self):
        self.states, self.actions, self.log_probs = [], [], []

    def clear(self):
        self.__init__()


agent, rollout = Agent(), Rollout()
optimizer = torch.optim.Adam(agent.parameters(), 3e-4)
end = time.process_time() + 5
while time.process_time() < end:
    for _ in range(256):
        state = torch.randn(1024)
        with torch.no_grad():
            policy, val = agent.evaluate(state)
        rollout.states.append(state)
        rollout.actions.append(policy.sample())
        rollout.log_probs.append(policy.log_prob(rollout.actions[-1]))
    states, actions, old = map(torch.stack, (rollout.states, rollout.actions, rollout.log_probs))
    rewards = (actions == states[:, :3].argmax(1)).float()
    for rows in torch.randperm(256).repeat(4).split(32):
        policy, val = agent.evaluate(states[rows])
        ratio = (policy.log_prob(actions[rows]) - old[rows]).exp().clamp(0.8, 1.2)
        loss = -(ratio * (rewards[rows] - val.detach())).mean() + F.mse_loss(val, rewards[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    rollout.clear()
