"""The loops give the total, though they are spread over two functions and accumulate gradients.

expect: nothing
holds: report["run"]["total_steps"] == report["run"]["steps"] == 60
"""

import argparse

import torch
from torch.utils.data import DataLoader, TensorDataset


def train(args, model, optimizer, loader):
    for number, (inputs,) in enumerate(loader, 1):
        (model(inputs).square().mean() / args.accumulated).backward()
        if number % args.accumulated == 0:
            optimizer.step()
            optimizer.zero_grad()
        if args.dry_run:
            break


def main():
    args = argparse.Namespace(epochs=5, accumulated=2, dry_run=False)
    loader = DataLoader(TensorDataset(torch.randn(384, 8)), 16, shuffle=True)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(args.epochs):
        train(args, model, optimizer, loader)


main()
