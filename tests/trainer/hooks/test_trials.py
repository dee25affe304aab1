"""Where runs begin in a script that trains more than once under `watchtrain run`."""

import sys

from tests.support.processes import WATCHTRAIN, until
from watchtrain.runs.sources import load

SCRIPT = """
    import torch
    from torch import nn

    def train(model, optimizer, steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

    def new_model(width=4):
        return nn.Sequential(nn.Linear(4, width), nn.Linear(width, 1))

    def trial(width, steps):
        model = new_model(width)
        train(model, torch.optim.SGD(model.parameters(), 0.01), steps)

    model = new_model()
    for steps in (20, 21):  # folds that set one model's weights anew
        for layer in model:
            layer.reset_parameters()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        train(model, optimizer, steps)

    model = new_model(5)  # the same variables, for another model
    optimizer = torch.optim.SGD(model[1].parameters(), 0.01)
    train(model, optimizer, 22)
    optimizer = torch.optim.Adam(model.parameters())  # unfreezing
    train(model, optimizer, 18)
    for _ in range(2):  # a new optimizer for each epoch
        train(model, torch.optim.SGD(model.parameters(), 0.01), 17)

    del model, optimizer
    trial(6, 23)
    trial(7, 24)
"""


def test_new_weights_begin_a_run_and_a_new_optimizer_alone_does_not(lab):
    lab.call([*WATCHTRAIN, "run", "--", sys.executable, lab.write(SCRIPT)])
    until(lambda: not lab.collectors())
    runs = [load(str(folder)) for folder in {path.parent for path in lab.runs.glob("*/*.wt")}]
    assert sorted(run.step for run in runs) == [20, 21, 23, 24, 22 + 18 + 2 * 17]
    assert {(run.state, tuple(run.metrics)) for run in runs} == {("finished", ("loss", "lr"))}
