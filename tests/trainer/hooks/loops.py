"""Training loops in many styles. Each runs as a run of its own, and returns what it knows to be true."""

import contextlib
import copy
import io
import json
import pickle
import sys
import time
import weakref

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import watchtrain

LOOPS = []


def loop(function):
    LOOPS.append(function)
    return function


def data(count, batch_size=8, **options):
    x = torch.randn(count, 6)
    return DataLoader(TensorDataset(x, x[:, :1]), batch_size=batch_size, **options)


def setting(optimizer=torch.optim.SGD, **options):
    model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1))
    return model, optimizer(model.parameters(), **{"lr": 0.01, **options})


def train(model, optimizer, batches):
    losses = []
    for x, y in batches:
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def validate(model, batches, seconds=0.0):
    for x, _ in batches:
        model(x)
        time.sleep(seconds)


@loop
def epochs(watch):
    (model, optimizer), losses = setting(), []
    training, validation = data(44, num_workers=1), data(8, 4)
    for _ in range(3):
        losses += train(model.train(), optimizer, training)
        with torch.no_grad():
            validate(model.eval(), validation, 0.05)
        torch.save(model, io.BytesIO())
    pickle.dumps((model, training, optimizer, torch.save, torch.autograd.backward))
    return {"loss": losses}


@loop
def many_quick_steps(watch):
    (model, optimizer), losses = setting(), []
    for number, batch in enumerate(data(1604), 1):
        losses += train(model.train(), optimizer, [batch])
        if number % 50 == 0:
            with torch.no_grad():
                validate(model.eval(), data(16))
    return {"loss": losses}


@loop
def peeks_and_attacks(watch):
    (model, optimizer), training, validation, losses = setting(), data(24), data(16, 4), []
    next(iter(validation))
    for _ in range(2):
        losses += train(model.train(), optimizer, training)
        for x, y in validation:
            F.mse_loss(model.eval()(x.requires_grad_()), y).backward()
    return {"loss": losses}


@loop
def accumulation(watch):
    (model, optimizer), losses, total = setting(), [], 0.0
    for index, (x, y) in enumerate(data(128)):
        loss = F.mse_loss(model(x), y) / 4
        loss.backward()
        total += loss.item()
        if index % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
            losses, total = [*losses, total], 0.0
    return {"loss": losses}


def scaled(**options):
    (model, optimizer), losses = setting(torch.optim.AdamW, **options), []
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    for index, (x, y) in enumerate(data(64)):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        if index in (0, 4):
            model[0].weight.grad.fill_(float("inf"))
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return {"loss": losses}


@loop
def overflow(watch):
    return scaled()


@loop
def fused_overflow(watch):
    return scaled(fused=torch.__version__ >= (2, 4))


@loop
def two_optimizers(watch):
    (first, first_optimizer), (second, second_optimizer) = setting(), setting()
    losses = {"loss": [], "loss_2": []}
    for batch in data(40):
        losses["loss"] += train(first, first_optimizer, [batch])
        losses["loss_2"] += train(second, second_optimizer, [batch])
    return losses


@loop
def optimizer_subclass(watch):
    class Wrapper(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    setting()
    return {"loss": train(*setting(Wrapper), data(40))}


@loop
def closure(watch):
    (model, optimizer), losses = setting(torch.optim.LBFGS, max_iter=3), []
    for x, y in data(32):

        def evaluate(x=x, y=y):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            return loss

        losses.append(optimizer.step(evaluate).item())
    return {"loss": losses}


@loop
def optimizer_in_backward(watch):
    model, losses = setting()[0], []
    optimizers = {parameter: torch.optim.SGD([parameter], 0.01) for parameter in model.parameters()}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(update)
    for x, y in data(40):
        loss = F.mse_loss(model(x), y)
        loss.backward()
        losses.append(loss.item())
    return {"loss": losses}


@loop
def no_loader(watch):
    (model, optimizer), losses = setting(), []
    for _ in range(2):
        losses += train(model.train(), optimizer, [(torch.randn(8, 6), torch.randn(8, 1))] * 6)
        with torch.no_grad():
            validate(model.eval(), [(torch.randn(4, 6), None)] * 2, 0.05)
    return {"loss": losses + train(model.train(), optimizer, [(torch.randn(8, 6), torch.randn(8, 1))])}


@loop
def never_steps(watch):
    (model, optimizer), losses = setting(), []
    for x, y in data(240):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        losses.append(loss.item())
    return {"loss": losses}


@loop
def new_loader_in_eval_mode(watch):
    (model, optimizer), losses = setting(), []
    for _ in range(3):
        losses += train(model.eval(), optimizer, data(24))
    return {"loss": losses}


@loop
def script_steps_too(watch):
    (model, optimizer), losses = setting(), []
    for batch in watch.wrap(data(40)):
        losses.append(train(model, optimizer, [batch])[0] + 100)
        watch.step(losses[-1], lr=5.0)
    with torch.no_grad():
        for x, _ in watch.wrap(data(16), phase="validation"):
            model.eval()(x)
            watch.step(3.0)
    return {"loss": losses, "lr": [5.0] * 5, "val_loss": [3.0]}


@loop
def script_only_logs(watch):
    (model, optimizer), losses = setting(), []
    for index, batch in enumerate(data(40)):
        losses += train(model, optimizer, [batch])
        watch.log(index=index)
    with watch.phase("validation"):
        watch.step(3.0)
    return {"loss": losses + train(model, optimizer, data(16)), "index": [0, 1, 2, 3, 4], "val_loss": [3.0]}


@loop
def tensorboard(watch):
    from torch.utils.tensorboard import SummaryWriter

    model, optimizer = setting()
    with SummaryWriter("board") as writer:
        for index, batch in enumerate(data(24)):
            writer.add_scalar("before", index, index)
            train(model, optimizer, [batch])
            writer.add_scalar(tag="loss", scalar_value=torch.tensor(index + 0.5), global_step=index)
        writer.add_scalars("Loss", {"valid": 0.25}, 0)
    return {"before": [0, 1, 2], "logged/loss": [0.5, 1.5, 2.5], "Loss/valid": [0.25]}


@loop
def keeps_nothing_alive(watch):
    model, optimizer = setting()
    loader, twin = data(40), None
    for x, y in loader:
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        twin = copy.deepcopy(model)
    held = [weakref.ref(thing) for thing in (model, loader, x, loss, twin)]
    del model, loader, x, loss, twin
    assert [thing() for thing in held] == [None] * 5
    return {}


@loop
def validation_with_grad(watch):
    (model, optimizer), training, validation = setting(), data(24), data(16)
    for _ in range(2):
        train(model.train(), optimizer, training)
        validate(model.eval(), validation)
    return {}


@loop
def validation_in_train_mode(watch):
    model, optimizer = setting()
    whole = data(40).dataset
    train(model, optimizer, DataLoader(whole, 8, sampler=range(24)))
    with torch.no_grad():
        validate(model, DataLoader(whole, 8, sampler=range(24, 40)))
    return {}


def skipping(tidy):
    model, optimizer = setting()
    for index, (x, y) in enumerate(data(800)):
        penalty = F.mse_loss(model(x), y)
        if index == 60:
            penalty = None if tidy else penalty
            continue
        optimizer.zero_grad()
        penalty.backward()
        optimizer.step()
    return {}


@loop
def skipped_backward(watch):
    return skipping(tidy=False)


@loop
def skipped_and_freed(watch):
    return skipping(tidy=True)


@loop
def summed_before_backward(watch):
    (model, optimizer), total = setting(), 0
    for index, (x, y) in enumerate(data(128)):
        total = total + F.mse_loss(model(x), y)
        if index % 4 == 3:
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
            total = 0
    return {}


@loop
def two_batches_a_step(watch):
    (model, optimizer), batches = setting(), iter(data(64))
    for _ in range(4):
        first = model(next(batches)[0]).square().mean()
        model(next(batches)[0]).square().mean().backward()
        first.backward()
        optimizer.step()
    return {}


@loop
def other_parameters(watch):
    kept, optimizer = setting()
    train(copy.deepcopy(kept), optimizer, data(400))
    return {}


@loop
def skipped_without_loader(watch):
    model, optimizer = setting()
    for index in range(40):
        loss = model(torch.randn(8, 6)).square().mean()
        if index % 10 == 9:
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {}


def between_updates(infer):
    (model, optimizer), losses = setting(), []
    for _ in range(8):
        losses += train(model.train(), optimizer, [(torch.randn(8, 6), torch.randn(8, 1))])
        infer(model)
    return {"loss": losses}


@loop
def fixed_data_in_train_mode(watch):
    apples = torch.randn(20, 7)[:, 1:]
    return between_updates(torch.no_grad()(lambda model: model(apples)))


@loop
def fixed_data_with_grad(watch):
    apples = torch.randn(20, 6)
    return between_updates(lambda model: model.eval()(apples.clone()))


@loop
def acts_between_updates(watch):
    @torch.no_grad()
    def evaluate(model):
        x_val, dev = torch.randn(4, 6), "cpu"
        model(x_val.to(dev))

    return between_updates(evaluate)


@loop
def samples_dropout_in_several_passes(watch):
    (model, optimizer), held_out = setting(), data(16)
    train(model, optimizer, data(24))
    with torch.no_grad():
        for _ in range(3):
            validate(model, held_out)
    return {}


def batches_without_loader(count):
    return [(torch.randn(8, 6), torch.randn(8, 1)) for _ in range(count)]


@loop
def closure_raises(watch):
    model, optimizer = setting()
    with contextlib.suppress(ZeroDivisionError):
        optimizer.step(lambda: (model(torch.randn(8, 6)).sum().backward(), 1 / 0))
    return {"loss": train(model, optimizer, data(40))}


def adversarial(attack):
    (model, optimizer), losses = setting(), []
    for x, y in batches_without_loader(6):
        delta = torch.zeros_like(x, requires_grad=True)
        for _ in range(10):
            attack(F.mse_loss(model(x + delta), y), delta)
            optimizer.zero_grad()
        losses += train(model, optimizer, [(x + delta.grad.sign(), y)])
    return {"loss": losses}


@loop
def attack_clears_its_gradients(watch):
    return adversarial(lambda loss, delta: loss.backward())


@loop
def attack_asks_for_its_input_alone(watch):
    return adversarial(lambda loss, delta: loss.backward(inputs=[delta]))


@loop
def changes_optimizer(watch):
    model, optimizer = setting(torch.optim.Adam)
    train(model, optimizer, batches_without_loader(5))
    train(model, torch.optim.SGD(model.parameters(), 0.01), batches_without_loader(5))
    return {}


@loop
def validates_from_a_kept_iterator(watch):
    (model, optimizer), held_out, losses = setting(), iter(data(800)), []
    for _ in range(3):
        losses += train(model.train(), optimizer, batches_without_loader(4))
        with torch.no_grad():
            validate(model.eval(), [next(held_out) for _ in range(3)])
    return {"loss": losses}


@loop
def outsized_batch(watch):
    batches = [(torch.randn(rows, 6), torch.randn(rows, 1)) for rows in (8, 8, 8, 80, 8)]
    train(*setting(), DataLoader(batches, batch_size=None))
    return {}


@loop
def recompiles(watch):
    model, optimizer = setting()
    compiled = torch.compile(model, backend="eager", dynamic=False)
    return {"loss": train(compiled, optimizer, [(torch.randn(n, 6), torch.randn(n, 1)) for n in range(2, 9)])}


def main():
    truths = {}
    for function in LOOPS:
        if function.__name__ in sys.argv[1:] or not sys.argv[1:]:
            torch.manual_seed(0)
            with watchtrain.start(function.__name__, auto=True, quiet=True) as watch:
                truths[function.__name__] = function(watch)
    print(json.dumps(truths))


if __name__ == "__main__":
    main()
