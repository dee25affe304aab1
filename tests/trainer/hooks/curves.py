"""Loops that know what each of their curves must be. An empty list is a curve that must not be there."""

import copy
import io

import torch
import torch.nn.functional as F
from loops import LOOPS, data, loop, main, setting, train
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LOOPS.clear()


def mean(values):
    return sum(values) / len(values)


def classes(count, batch_size=8):
    x = torch.randn(count, 6)
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size)


def fit(model, training_loss, validation_loss, batches=data, before=False):
    """Three epochs. Both functions take the model and a batch; the last validation batch is a short one."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    training, held_out, losses = batches(40), batches(17), []

    def evaluate():
        model.eval()
        with torch.no_grad():
            losses.append(sum(validation_loss(model, x, y).item() * len(x) for x, y in held_out) / 17)
        model.train()

    if before:
        evaluate()
    for _ in range(3):
        for x, y in training:
            optimizer.zero_grad()
            training_loss(model, x, y).backward()
            optimizer.step()
        evaluate()
    return losses


def same_loss(function, model=None, **options):
    return {"val_loss": fit(nn.Linear(6, 1) if model is None else model, function, function, **options)}


@loop
def clipped_without_optimizer(watch):
    """It comes first, while the process has built no optimizer."""
    model, norms = nn.Linear(6, 1), []
    for x, y in data(200):
        model.zero_grad()
        F.mse_loss(model(x), y).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1).item())
    return {"grad_norm": norms}


@loop
def loss_function(watch):
    return same_loss(lambda model, x, y: F.mse_loss(model(x), y), before=True)


class FetchingAhead:
    def __init__(self, count):
        self.loader = data(count)

    def __iter__(self):
        held = []
        for batch in self.loader:
            yield from held
            held = [batch]
        yield from held


@loop
def fetching_ahead(watch):
    return same_loss(lambda model, x, y: F.mse_loss(model(x), y), batches=FetchingAhead, before=True)


@loop
def fetching_ahead_with_no_grad_inside(watch):
    (model, optimizer), held_out, losses = setting(), FetchingAhead(21), []
    for _ in range(2):
        train(model.train(), optimizer, FetchingAhead(40))
        losses.append(0.0)
        for x, y in held_out:
            with torch.no_grad():
                losses[-1] += F.mse_loss(model.eval()(x), y).item() * len(x) / 21
    return {"val_loss": losses}


@loop
def summed_in_validation(watch):
    def summed(model, x, y):
        return F.nll_loss(model(x).log_softmax(1), y, reduction="sum") / len(x)

    return {
        "val_loss": fit(nn.Linear(6, 3), lambda model, x, y: F.cross_entropy(model(x), y), summed, classes)
    }


@loop
def weighted_terms(watch):
    return same_loss(lambda model, x, y: F.mse_loss(model(x), y) + 0.3 * F.l1_loss(model(x), y))


@loop
def written_by_hand(watch):
    def validation_loss(model, x, y):
        (model(x) - y).abs().mean()
        return ((model(x) - y) ** 2).mean()

    return {
        "val_loss": fit(nn.Linear(6, 1), lambda model, x, y: ((model(x) - y) ** 2).mean(), validation_loss)
    }


@loop
def written_with_functions(watch):
    return same_loss(lambda model, x, y: torch.mean((model(x) - y) ** 2) + torch.sum(model(x) ** 2) / len(x))


@loop
def root_of_a_loss(watch):
    return same_loss(lambda model, x, y: F.mse_loss(model(x), y).sqrt())


@loop
def stacked_terms(watch):
    return same_loss(lambda model, x, y: torch.stack([F.mse_loss(model(x), y), F.l1_loss(model(x), y)]).sum())


@loop
def a_part_does_not_stand_for_the_whole(watch):
    same_loss(lambda model, x, y: F.mse_loss(model(x), y) + Overlap().forward(model(x), y))
    return {"val_loss": []}


@loop
def nor_does_what_is_under_a_logarithm(watch):
    same_loss(lambda model, x, y: F.mse_loss(model(x), y).log())
    return {"val_loss": []}


@loop
def one_more_batch_for_a_plot(watch):
    (model, optimizer), held_out, losses = setting(), data(16), []
    for _ in range(2):
        train(model.train(), optimizer, data(40))
        losses.append(mean_loss(model, held_out))
        x, y = next(iter(held_out))
        with torch.no_grad():
            F.mse_loss(model(x), y)
    return {"val_loss": losses}


@loop
def validates_with_autograd_on(watch):
    (model, optimizer), x = setting(), torch.randn(5, 6)
    for _ in range(4):
        train(model.train(), optimizer, random_batches(5))
        F.mse_loss(model.eval()(x), x[:, :1])
    return {}


@loop
def negated_by_hand(watch):
    def loss(model, x, y):
        return -model(x).log_softmax(1).gather(1, y[:, None]).sum() / len(x)

    return same_loss(loss, nn.Linear(6, 3), batches=classes)


class Overlap(nn.Module):
    def forward(self, scores, y):
        scores, y = scores.sigmoid(), y.sigmoid()
        return 1 - 2 * (scores * y).sum() / (scores.sum() + y.sum())


@loop
def loss_module(watch):
    return same_loss(lambda model, x, y: Overlap()(model(x), y))


class OwnLoss(nn.Linear):
    def forward(self, x, y):
        scores = super().forward(x)
        return {"scores": scores, "loss": F.mse_loss(scores, y).sqrt()}


@loop
def loss_from_the_model(watch):
    return same_loss(lambda model, x, y: model(x, y)["loss"], OwnLoss(6, 1), before=True)


@loop
def penalty_and_metric(watch):
    def training_loss(model, x, y):
        return F.mse_loss(model(x), y) + 0.1 * model.weight.norm()

    def validation_loss(model, x, y):
        F.l1_loss(model(x), y)
        return F.mse_loss(model(x), y)

    return {"val_loss": fit(nn.Linear(6, 1), training_loss, validation_loss)}


@loop
def only_a_score(watch):
    def accuracy(model, x, y):
        return (model(x).argmax(1) == y).float().mean()

    fit(
        nn.Linear(6, 3),
        lambda model, x, y: -model(x).log_softmax(1)[range(len(y)), y].mean(),
        accuracy,
        classes,
    )
    return {"val_loss": []}


@loop
def logged_by_the_script(watch):
    model, optimizer = setting()
    for _ in range(2):
        train(model.train(), optimizer, data(40))
        with torch.no_grad():
            for x, y in data(16):
                F.mse_loss(model.eval()(x), y)
        watch.log({"loss/valid": 7.0})
    return {"val_loss": [], "loss/valid": [7.0, 7.0]}


def mean_loss(model, batches):
    with torch.no_grad():
        return mean([F.mse_loss(model.eval()(x), y).item() for x, y in batches])


@loop
def three_loaders(watch):
    (model, optimizer), first, second, test_set, losses = setting(), data(40), data(16), data(16), []
    for _ in range(3):
        mean_loss(model, first)
        losses.append(mean_loss(model, second))
        train(model.train(), optimizer, first)
    return {"val_loss": losses, "test_loss": [mean_loss(model, test_set)]}


def sample(source, rows=8):
    x = source[torch.randint(len(source), (rows,))]
    return x, x[:, :1]


def without_loader(estimate, steps=31):
    (model, optimizer), losses = setting(), []
    for step in range(steps):
        if step % 10 == 0:
            losses.append(estimate(model))
        train(model.train(), optimizer, [sample(TRAIN_DATA)])
    return losses


TRAIN_DATA, VAL_DATA = torch.randn(100, 6), 3 * torch.randn(100, 6)


@loop
def both_splits_by_name(watch):
    @torch.no_grad()
    def estimate(model):
        found = {}
        for split in ("train", "val"):
            source = TRAIN_DATA if split == "train" else VAL_DATA
            batches = (sample(source) for _ in range(20))
            found[split] = 0
            for x, y in batches:
                found[split] += F.mse_loss(model.eval()(x), y).item() / 20
        return found["val"]

    return {"val_loss": without_loader(estimate)}


@torch.no_grad()
def estimate_on(model, source):
    total = 0
    for _ in range(4):
        x, y = sample(source)
        total += F.mse_loss(model.eval()(x), y).item() / 4
    return total


@loop
def both_splits_by_argument(watch):
    def estimate(model):
        held_out = estimate_on(model, VAL_DATA)
        estimate_on(model, TRAIN_DATA)
        return held_out

    return {"val_loss": without_loader(estimate)}


@loop
def splits_without_names(watch):
    def estimate(model):
        estimate_on(model, torch.randn(20, 6))
        estimate_on(model, torch.randn(20, 6))

    without_loader(estimate)
    return {"val_loss": []}


@loop
def full_batch(watch):
    (model, optimizer), x, other, losses = setting(), torch.randn(80, 6), torch.randn(20, 6), []
    y, other_y = x[:, :1], other[:, :1]
    for _ in range(12):
        train(model.train(), optimizer, [(x, y)])
        with torch.no_grad():
            losses.append(F.mse_loss(model.eval()(other), other_y).item())
    return {"val_loss": losses[1:]}  # after the first update, the script might yet call `step` itself


@loop
def scaled_and_accumulated(watch):
    (model, optimizer), scaler, losses = setting(), torch.amp.GradScaler("cpu"), []
    for _ in range(2):
        for index, (x, y) in enumerate(data(64)):
            scaler.scale(F.mse_loss(model.train()(x), y) / 2).backward()
            if index % 2:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        losses.append(mean_loss(model, data(16)))
    return {"val_loss": losses}


def accumulate(groups, scale, loss_of=F.mse_loss):
    (model, optimizer), losses = setting(), []
    batches = iter(data(8 * sum(groups)))
    for size in groups:
        own = []
        for _ in range(size):
            x, y = next(batches)
            loss = loss_of(model(x), y)
            scale(loss, size).backward()
            own.append(loss.item())
        optimizer.step()
        optimizer.zero_grad()
        losses.append(mean(own))
    return {"loss": losses}


@loop
def undivided_ramp(watch):
    return accumulate([1, 1, 1, 1, 2, 3, 8], lambda loss, size: loss)


@loop
def divided_ramp(watch):
    return accumulate([1, 1, 1, 1, 2, 3, 8], lambda loss, size: loss / size)


@loop
def short_last_group(watch):
    return accumulate([4, 4, 3, 4, 1], lambda loss, size: loss * 0.25)


@loop
def undivided_mean_by_hand(watch):
    return accumulate([4, 4], lambda loss, size: loss, lambda scores, y: (scores - y).square().sum() / len(y))


@loop
def two_parts_of_one_loss(watch):
    (model, optimizer), losses = setting(), []
    for _ in range(5):
        optimizer.zero_grad()
        real = model(torch.randn(8, 6)).square().mean()
        real.backward()
        fake = model(torch.randn(8, 6)).abs().mean()
        fake.backward()
        optimizer.step()
        losses.append(real.item() + fake.item())
    return {"loss": losses}


def random_batches(count):
    return [(torch.randn(8, 6), torch.randn(8, 1)) for _ in range(count)]


@loop
def delayed_actor(watch):
    critic, actor, truth = setting(), setting(lr=0.5), {"loss": [], "loss_2": []}
    for step in range(6):
        truth["loss"] += train(*critic, random_batches(1))
        if step % 2:
            truth["loss_2"] += train(*actor, random_batches(2))
    return truth | {"lr": [0.01] * 6, "lr_2": [0.5] * 6}


@loop
def unfreezing(watch):
    model = setting()[0]
    head, whole = torch.optim.SGD(model[-1].parameters(), 0.01), torch.optim.SGD(model.parameters(), 0.001)
    return {
        "loss": train(model, head, random_batches(5)) + train(model, whole, random_batches(5)),
        "loss_2": [],
    }


@loop
def clipped_in_two_parts(watch):
    (model, optimizer), norms = setting(), []
    for x, y in data(40):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        parts = [nn.utils.clip_grad_norm_(layer.parameters(), 0.1) for layer in (model[0], model[3])]
        norms.append(torch.stack(parts).norm().item())
        optimizer.step()
    return {"grad_norm": norms} if torch.__version__ >= (2, 6) else {}


def resume(optimizer_class, restores_optimizer=True, **counters):
    model, optimizer = setting(optimizer_class)
    state = copy.deepcopy(optimizer.state_dict())
    if optimizer_class is torch.optim.Adam:
        zeros = [torch.zeros_like(weight) for weight in model.parameters()]
        state["state"] = {
            index: {"step": torch.tensor(70.0), "exp_avg": zero, "exp_avg_sq": zero.clone()}
            for index, zero in enumerate(zeros)
        }
    file = io.BytesIO()
    torch.save({"optimizer": state, **counters}, file)
    file.seek(0)
    saved = torch.load(file)
    if restores_optimizer:
        optimizer.load_state_dict(saved["optimizer"])
    train(model, optimizer, data(40))
    return {}


@loop
def resumed_adam(watch):
    return resume(torch.optim.Adam)


@loop
def resumed_by_step(watch):
    return resume(torch.optim.SGD, global_step=70)


@loop
def resumed_by_epoch(watch):
    return resume(torch.optim.SGD, epoch=14, scheduler={"last_epoch": 14})


@loop
def fine_tuned(watch):
    return resume(torch.optim.SGD, restores_optimizer=False, global_step=70)


def reinforce(act, acts_a_round, updates_a_round, rounds):
    model, optimizer = setting()
    model[1] = nn.Identity()
    for _ in range(rounds):
        for _ in range(acts_a_round):
            act(model, torch.randn(1, 6))
        train(model.train(), optimizer, random_batches(updates_a_round))
    return {"val_loss": []}


@loop
def on_policy(watch):
    return reinforce(torch.no_grad()(lambda model, x: model.eval()(x)), 50, 10, 4)


@loop
def off_policy(watch):
    return reinforce(torch.no_grad()(lambda model, x: model(x)), 2, 1, 40)


@loop
def acts_with_autograd_on(watch):
    return reinforce(lambda model, x: model(x).argmax(), 2, 1, 40)


@loop
def samples_now_and_then(watch):
    model, optimizer = setting()
    for _ in range(3):
        train(model.train(), optimizer, random_batches(10))
        with torch.no_grad():
            for _ in range(30):
                model.eval()(torch.randn(2, 6))
    return {}


@loop
def episodes(watch):
    from torch.utils.tensorboard import SummaryWriter

    model, optimizer = setting()
    with SummaryWriter("episodes") as writer:
        for frames in range(100, 1000, 100):
            writer.add_scalar("episode/return", frames / 100, frames)
            writer.add_scalar("episode/length", 100, frames)
            if frames % 300 == 0:
                train(model, optimizer, random_batches(2))
    return {"episode/return": list(range(1, 10)), "episode/length": [100] * 9}


# From here on, the process has compiled something.
@loop
def compiled_model(watch):
    model = torch.compile(OwnLoss(6, 1), backend="eager")
    return same_loss(lambda model, x, y: model(x, y)["loss"], model)


@loop
def loss_beside_a_compiled_model(watch):
    return same_loss(
        lambda model, x, y: F.mse_loss(model(x), y), torch.compile(nn.Linear(6, 1), backend="eager")
    )


if __name__ == "__main__":
    main()
