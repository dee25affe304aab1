"""Less usual ways to train give the same weights, files, errors and warnings."""

import copy
import io
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from .registry import HOOKS_ONLY, scenario
from .training import Job, new_dataset, new_model, print_weights


@scenario()
def pickles_and_copies(watch):
    job = Job(watch).fit(epochs=2)
    schedule = torch.optim.lr_scheduler.StepLR(job.optimizer, 1)
    job.fit(epochs=2)
    schedule.step()
    for value in (job.model, job.optimizer, job.loader, schedule, torch.amp.GradScaler("cpu")):
        file = io.BytesIO()
        torch.save(value, file)
        print(len(file.getvalue()), sorted(vars(value)), sorted(vars(copy.deepcopy(value))))


@scenario(ways=HOOKS_ONLY)
def activation_checkpointing(watch):
    job = Job(watch)
    job.forward = lambda inputs: checkpoint(job.model, inputs, use_reentrant=False)
    job.fit(epochs=2)
    job.forward = lambda inputs: checkpoint(job.model, inputs.requires_grad_(), use_reentrant=True)
    job.fit(epochs=2)


@scenario(ways=HOOKS_ONLY)
def spellings_of_backward(watch):
    job = Job(watch)
    for inputs, _ in job.batches(2):
        outputs = job.model(inputs.requires_grad_())
        (slope,) = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        outputs.backward(torch.ones_like(outputs), retain_graph=True)
        torch.autograd.backward(tensors=[slope.square().sum()], inputs=list(job.model.parameters()))
        torch.autograd.backward(job.model(inputs).sum(), grad_tensors=torch.tensor(2.0))
        job.optimizer.step()
        job.optimizer.zero_grad()
    print_weights(job.model)


@scenario(ways=HOOKS_ONLY)
def loss_scaling(watch):
    job = Job(watch)
    scaler = torch.amp.GradScaler("cpu")
    for inputs, _ in job.batches(2):
        job.optimizer.zero_grad()
        with torch.autocast("cpu"):
            loss = job.model(inputs).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer=job.optimizer)
        scaler.step(optimizer=job.optimizer)
        scaler.update()
    print_weights(job.model)
    print(scaler.state_dict())


@scenario(ways=HOOKS_ONLY)
def sparse_and_lazy_layers(watch):
    model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.LazyLinear(1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(50):
        model(torch.tensor([step % 9])).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    print_weights(model)


@scenario()
def subclassed_loader_and_optimizer(watch):
    class Doubling(DataLoader):
        def __iter__(self):
            for inputs, targets in super().__iter__():
                yield inputs * 2, targets

    class Incomparable(torch.optim.SGD):
        __hash__ = None

        def __eq__(self, other):
            raise RuntimeError("compared")

        def step(self):
            super().step()

    model = new_model()
    Job(watch, model, Doubling(new_dataset(), batch_size=8), Incomparable(model.parameters(), 0.01)).fit()


@scenario(ways=HOOKS_ONLY)
def hooks_of_the_script(watch):
    from torch.utils.flop_counter import FlopCounterMode

    job = Job(watch).fit(epochs=2)
    calls = []
    with nn.modules.module.register_module_forward_pre_hook(lambda *_: calls.append(1)):
        job.fit(epochs=2)
    with FlopCounterMode(display=False) as counter:
        job.fit(epochs=2)
    print(len(calls), counter.get_total_flops())


@scenario(ways=HOOKS_ONLY)
def fast_path_of_a_transformer(watch):
    Job(watch).fit(epochs=2)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.inference_mode():
        print(encoder(torch.randn(2, 3, 8), src_key_padding_mask=padding).tolist())


@scenario(ways=HOOKS_ONLY)
def errors_from_torch(watch):
    job = Job(watch).fit(epochs=2)
    mistakes = [
        lambda: job.model(torch.ones(2, 4)).backward(),
        lambda: job.model(torch.ones(2, 5)),
        lambda: torch.optim.SGD([], 0.1),
        lambda: torch.autograd.backward(),
        lambda: torch.save(lambda: 0, io.BytesIO()),
        lambda: next(iter(DataLoader([]))),
    ]
    for mistake in mistakes:
        try:
            mistake()
        except Exception as error:
            print(repr(error), repr(error.__context__))
    job.fit(epochs=2)


def _provoke_warnings():
    warnings.simplefilter("always")
    torch.amp.GradScaler("cuda", enabled=not torch.cuda.is_available())
    torch.cuda.amp.GradScaler()
    model = new_model()
    optimizer = torch.optim.SGD([model[0].weight, model[0].weight], 0.1)
    torch.optim.lr_scheduler.StepLR(optimizer, 1).step()
    model(torch.ones(2, 4)).sum().backward(create_graph=True)
    torch.autograd.backward(model(torch.ones(2, 4)).sum(), grad_variables=torch.tensor(1.0))
    list(DataLoader(range(3), pin_memory=True))


@scenario(ways=HOOKS_ONLY)
def places_of_warnings(watch):
    Job(watch).fit(epochs=2)
    _provoke_warnings()


@scenario(ways=HOOKS_ONLY)
def places_of_warnings_before_training(watch):
    _provoke_warnings()
    Job(watch).fit(epochs=2)
