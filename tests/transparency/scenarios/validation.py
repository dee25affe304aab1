"""What a script may do in the middle of validation, while its loss functions are tapped."""

import pickle
import traceback
import warnings
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from .registry import HOOKS_ONLY, scenario
from .training import new_loader, new_model, print_weights


def by_hand(scores, targets):
    return torch.mean((scores - targets) ** 2) + (scores - targets).abs().sum()


def _fit(during_validation, loss_of=by_hand, model=None):
    model = new_model() if model is None else model
    optimizer, training, held_out = torch.optim.SGD(model.parameters(), 0.01), new_loader(), new_loader()
    for _ in range(3):
        model.train()
        for inputs, targets in training:
            optimizer.zero_grad()
            loss_of(model(inputs), targets).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for number, (inputs, targets) in enumerate(held_out):
                print(loss_of(model(inputs), targets).item())
                if number == 1:
                    during_validation(model, inputs, targets)
    print_weights(model)


class Scored(nn.Module):
    def forward(self, scores: torch.Tensor, targets: torch.Tensor):
        return (
            F.mse_loss(scores, targets)
            + F.binary_cross_entropy_with_logits(scores, targets)
            + torch.sum(scores)
        )


@scenario(ways=HOOKS_ONLY)
def scripting_and_tracing(watch):
    def convert(model, inputs, targets):
        for converted in (
            torch.jit.script(Scored()),
            torch.jit.trace(Scored(), (targets, targets)),
            torch.fx.symbolic_trace(Scored()),
        ):
            print(converted.code, converted(targets, targets).item())

    _fit(convert)


@scenario(ways=HOOKS_ONLY)
def exporting(watch):
    _fit(lambda _, __, targets: print(torch.export.export(Scored(), (targets, targets), strict=False).graph))


@scenario(ways=HOOKS_ONLY, process="new")
def compiled_losses_are_not_compiled_again(watch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def loss_of(scores, targets):
        labels = (targets[:, 0] > 0).long()
        return Scored()(scores, targets) + F.cross_entropy(torch.cat([scores, -scores], 1), labels)

    _fit(lambda *_: None, torch.compile(loss_of, backend=backend))
    print(*graphs)


@scenario(ways=HOOKS_ONLY)
def subclass_asks_which_function(watch):
    known = {torch.mean: "function", torch.Tensor.mean: "method"}

    class Asking(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            print(known.get(function), function is torch.mean, function is torch.Tensor.mean)
            return super().__torch_function__(function, types, args, kwargs)

    def use(model, inputs, targets):
        torch.mean(inputs.as_subclass(Asking))
        inputs.as_subclass(Asking).mean()
        print(known[torch.mean], torch.mean.__name__, pickle.loads(pickle.dumps(torch.sum))(inputs))

    _fit(use)


@scenario(ways=HOOKS_ONLY)
def errors_and_warnings_of_a_loss(watch):
    def fail(model, inputs, targets):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            F.mse_loss(inputs, targets)
        print([(warning.lineno, str(warning.message)) for warning in caught])
        try:
            F.cross_entropy(inputs, torch.full((8,), 9))
        except IndexError as error:
            print(error, traceback.extract_tb(error.__traceback__)[0].name)

    _fit(fail)


@scenario(ways=HOOKS_ONLY)
def attention_keeps_its_fast_path(watch):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

        def forward(self, inputs):
            return self.layer(inputs[None])[0, :, :1]

    class Loss(nn.Module):
        def forward(self, scores, targets):
            return F.mse_loss(scores, targets).sqrt()

    _fit(lambda model, inputs, _: print(model(inputs).tolist()), Loss(), Model())


@scenario(ways=HOOKS_ONLY)
def reductions_are_recognised_by_identity(watch):
    before = torch.mean, torch.sum, torch.Tensor.mean

    def same(function, place):
        return function is before[place]

    def compare(model, inputs, targets):
        print(before[0] is torch.mean, same(torch.sum, 1), same(place=0, function=torch.mean))
        print(same(torch.Tensor.mean, 2), vars(torch)["mean"] is before[0], hasattr(torch, "no_such_name"))
        with mock.patch("torch.mean", lambda _: 7):
            print(torch.mean(targets))

    _fit(compare)
