"""watchtrain keeps no reference, strong or weak, to a parameter, a batch or a frame."""

import contextlib
import gc
import sys
import threading
import time
import weakref

import torch
import torch.distributed as dist
from torch import nn

from .registry import HOOKS_ONLY, scenario
from .training import Job, print_weights


def _references(tensors):
    return tuple((weakref.getweakrefcount(one), sys.getrefcount(one)) for one in tensors)


@scenario()
def to_parameters(watch):
    job = Job(watch)
    seen = {_references(job.model.parameters())}
    for batch in job.batches():
        job.step(*batch)
        seen.add(_references(job.model.parameters()))
    job.validate()
    print(sorted(seen), _references(job.model.parameters()))


@scenario(ways=HOOKS_ONLY)
def to_parameters_and_gradients_while_accumulating(watch):
    job = Job(watch)
    seen = set()
    for index, (inputs, _) in enumerate(job.batches(), 1):
        job.model(inputs).square().mean().backward()
        seen.add(_references(job.model.parameters()))
        seen.add(_references(parameter.grad for parameter in job.model.parameters()))
        if index % 16 == 0:
            job.optimizer.step()
            job.optimizer.zero_grad()
    print(sorted(seen))


@scenario()
def to_batches_outputs_and_losses(watch):
    job = Job(watch)
    seen = set()
    for inputs, targets in job.batches():
        outputs = job.model(inputs)
        loss = (outputs - targets).square().mean()
        seen.add(_references([inputs, outputs, loss]))
        loss.backward()
        job.optimizer.step()
        watch.step(loss)
        seen.add(_references([inputs, outputs, loss]))
    print(sorted(seen))


@scenario()
def batches_and_graphs_are_freed_at_once(watch):
    gc.disable()
    job = Job(watch)
    alive = 0
    for _ in range(6):
        batches = iter(watch.wrap(job.loader))
        for _ in range(8):
            inputs, targets = next(batches)
            loss = job.step(inputs, targets)
            references = [weakref.ref(tensor) for tensor in (inputs, targets, loss)]
            del inputs, targets, loss
            alive += sum(reference() is not None for reference in references)
            time.sleep(0.02)
    print("alive after del", alive)


@scenario()
def models_are_freed_at_once(watch):
    gc.disable()
    for _ in range(3):
        job = Job(watch).fit(epochs=2)
        parts = [job.model, job.optimizer, job.loader, job.loader.dataset, *job.model.parameters()]
        references = [weakref.ref(part) for part in parts]
        del job, parts
        print([reference() is None for reference in references])


@scenario()
def frames_are_freed_on_return(watch):
    freed_by = []

    class Activations:
        def __del__(self):
            freed_by.append(threading.get_ident())

    def descend(depth):
        activations = Activations()
        return descend(depth - 1) if depth else sum(range(2000)) and id(activations)

    job = Job(watch).fit(epochs=2)
    # Another thread is then likely to be interrupted while it holds a frame.
    sys.setswitchinterval(1e-6)
    late = 0
    end = time.monotonic() + 2
    while time.monotonic() < end:
        descend(40)
        late += freed_by != [threading.get_ident()] * 41
        freed_by.clear()
    print("freed late or on another thread", late)
    job.fit(epochs=2)


@scenario()
def swap_tensors_by_hand(watch):
    job = Job(watch)
    for batch in job.batches():
        job.step(*batch)
        job.optimizer.zero_grad()
        for parameter in job.model.parameters():
            torch.utils.swap_tensors(parameter, nn.Parameter(parameter.detach() * 0.99))
    print_weights(job.model)


@scenario()
def conversion_that_swaps(watch):
    torch.__future__.set_swap_module_params_on_conversion(True)
    job = Job(watch).fit()
    job.optimizer.zero_grad()
    job.model.load_state_dict(job.model.state_dict())
    print_weights(job.model.double())


@contextlib.contextmanager
def _mesh_of_one_process():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.device_mesh.init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def _train_and_move(watch, model, accumulate):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(12):
        for _ in range(accumulate):
            (model(torch.randn(8, 4)).square().mean() / accumulate).backward()
        optimizer.step()
        optimizer.zero_grad()
        watch.step()
        time.sleep(0.08)
    model.to("cpu").double()
    print([parameter.full_tensor().sum().item() for parameter in model.parameters()])


def _fully_sharded(watch, accumulate):
    from torch.distributed.fsdp import fully_shard

    with _mesh_of_one_process() as mesh:
        model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))
        fully_shard(model[0], mesh=mesh)
        _train_and_move(watch, fully_shard(model, mesh=mesh), accumulate)


@scenario(min_torch="2.6")
def fsdp2_model_is_moved(watch):
    _fully_sharded(watch, accumulate=1)


@scenario(ways=HOOKS_ONLY, min_torch="2.6")
def fsdp2_with_accumulation(watch):
    _fully_sharded(watch, accumulate=16)


@scenario(min_torch="2.4")
def tensor_parallel_model_is_moved(watch):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    with _mesh_of_one_process() as mesh:
        model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        _train_and_move(watch, parallelize_module(model, mesh, plan), accumulate=1)
