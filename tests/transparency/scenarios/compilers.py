"""Export, TorchScript, the compiler and torch's modes never meet a hook."""

from collections import Counter

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .registry import HOOKS_ONLY, scenario
from .training import Job, print_weights


def _export(watch, **options):
    job = Job(watch).fit(epochs=2)
    print(torch.export.export(job.model, (torch.ones(3, 4),), **options).graph)
    with torch.no_grad():
        print(torch.export.export(job.model.eval(), (torch.ones(3, 4),), **options).graph)
    job.fit(epochs=2)


@scenario(ways=HOOKS_ONLY, process="new")
def strict_export(watch):
    _export(watch, strict=True)


@scenario(ways=HOOKS_ONLY)
def export_with_a_dynamic_batch(watch):
    _export(watch, strict=False, dynamic_shapes=({0: torch.export.Dim("batch")},))


@scenario(ways=HOOKS_ONLY)
def strict_export_in_the_middle_of_a_pass(watch):
    job = Job(watch)
    for step, batch in enumerate(job.batches(2)):
        if step == 10:
            print(torch.export.export(job.model, (batch[0],), strict=True).graph)
        job.step(*batch)
    print_weights(job.model)


@scenario(ways=HOOKS_ONLY)
def scripted_and_traced_model(watch):
    job = Job(watch).fit(epochs=2)
    job.forward = torch.jit.script(job.model)
    job.fit(epochs=2)
    print(torch.jit.trace(job.model.eval(), torch.ones(2, 4)).inlined_graph.str().count("\n"))


def _by_autograd_backward(x: torch.Tensor):
    torch.autograd.backward([(x * x).sum()])


def _by_tensor_backward(x: torch.Tensor):
    (x * x).sum().backward()


def _by_autograd_grad(x: torch.Tensor):
    return torch.autograd.grad([(x * x).sum()], [x])


@scenario(ways=HOOKS_ONLY)
def scripted_functions_that_differentiate(watch):
    Job(watch).fit(epochs=2)
    for function in (_by_tensor_backward, _by_autograd_grad, _by_autograd_backward):
        x = torch.ones(3, requires_grad=True)
        print(torch.jit.script(function)(x), x.grad)


@scenario(ways=HOOKS_ONLY)
def backward_is_scripted_before_training(watch):
    x = torch.ones(3, requires_grad=True)
    torch.jit.script(_by_autograd_backward)(x)
    print(x.grad)
    Job(watch).fit(epochs=2)


@scenario(ways=HOOKS_ONLY)
def fx_graphs(watch):
    from torch.fx.experimental.proxy_tensor import make_fx

    def gradient(weight, inputs):
        (inputs @ weight).square().mean().backward()
        return weight.grad

    job = Job(watch).fit(epochs=2)
    print(torch.fx.symbolic_trace(job.model).code)
    print(make_fx(gradient)(torch.ones(4, 1, requires_grad=True), torch.ones(3, 4)).code)


def _print_compilations():
    counters = torch._dynamo.utils.counters
    print(dict(counters["stats"]), "graph breaks", sum(counters["graph_break"].values()))


@scenario(ways=HOOKS_ONLY)
def compiled_model(watch):
    job = Job(watch).fit(epochs=2)
    job.forward = torch.compile(job.model, backend="aot_eager", fullgraph=True)
    job.fit(epochs=2)
    _print_compilations()


@scenario(ways=HOOKS_ONLY)
def model_compiled_in_place(watch):
    job = Job(watch)
    job.model.compile(backend="eager")
    job.fit(epochs=2)
    _print_compilations()


@scenario(ways=HOOKS_ONLY)
def compiled_step(watch):
    job = Job(watch).fit(epochs=2)
    step = torch.compile(job.step, backend="eager")
    for batch in job.batches(1):
        step(*batch)
    print_weights(job.model)
    # The graphs are the same. The break at `optimizer.step()` is put down to our hook, and counted once.
    print(dict(torch._dynamo.utils.counters["stats"]))


@scenario(ways=HOOKS_ONLY, min_torch="2.4")
def condition(watch):
    job = Job(watch).fit(epochs=2)
    layer = job.model[0]
    print(torch.cond(torch.tensor(True), lambda x: layer(x), lambda x: layer(x) * 2, (torch.ones(2, 4),)))
    job.fit(epochs=2)


_operations = Counter()


def _print_operations(watch, mode):
    job = Job(watch)
    with mode:
        job.fit()
    for name, count in sorted(_operations.items()):
        print(name, count)


@scenario(ways=HOOKS_ONLY)
def dispatch_mode_counts_operations(watch):
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            _operations[str(function)] += 1
            return function(*args, **kwargs or {})

    _print_operations(watch, Counting())


@scenario(ways=HOOKS_ONLY)
def function_mode_counts_operations(watch):
    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            _operations[torch.overrides.resolve_name(function) or function.__name__] += 1
            return function(*args, **kwargs or {})

    _print_operations(watch, Counting())


def _train_without_values():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(30):
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
    print(model.weight.grad)


@scenario(ways=HOOKS_ONLY)
def fake_tensors(watch):
    with torch._subclasses.FakeTensorMode():
        _train_without_values()
    Job(watch).fit(epochs=2)


@scenario(ways=HOOKS_ONLY)
def meta_device(watch):
    with torch.device("meta"):
        _train_without_values()
    Job(watch).fit(epochs=2)


@scenario(ways=HOOKS_ONLY)
def function_transforms(watch):
    job = Job(watch).fit(epochs=2)
    model = job.model.eval()
    weights = {name: parameter.detach() for name, parameter in model.named_parameters()}

    def loss(weights, inputs, targets):
        return (torch.func.functional_call(model, weights, (inputs,)) - targets).square().sum()

    for batch in job.batches(1):
        gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))(weights, *batch)
        print([gradient.sum().item() for gradient in gradients.values()])
