"""The script cannot tell that it is hooked."""

import json
import sys

COMPILING = """
    import json, warnings
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(torch.randn(48, 4), torch.randn(48, 1)), batch_size=8, shuffle=True)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    compiled_graphs = []

    def backend(graph, inputs):
        compiled_graphs.append(len(graph.graph.nodes))
        return graph.forward

    def step(forward, x, y):
        optimizer.zero_grad()
        nn.functional.mse_loss(forward(x), y).backward()
        optimizer.step()

    def epoch(step, forward):
        for x, y in loader:
            step(forward, x, y)

    epoch(step, model)
    scripted, traced = torch.jit.script(model), torch.fx.symbolic_trace(model)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        epoch(step, torch.compile(model, backend=backend, fullgraph=True))
        epoch(step, torch.compile(lambda x: model(x) * 2, backend=backend, fullgraph=True))
        epoch(torch.compile(step, backend=backend), model)

    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            model[0].weight.mul_(0.9)

    plain = Plain(model.parameters(), {})
    if torch.__version__ >= (2, 5):
        torch.compile(lambda: plain.step(), backend=backend, fullgraph=True)()
    recompiles = sum(map(len, torch._dynamo.utils.guard_failures.values()))
    weights = [parameter.tolist() for parameter in model.parameters()]
    print(json.dumps([weights, torch.rand(1).item(), compiled_graphs, recompiles, len(warned)]))
"""


def test_weights_and_compiled_graphs_are_the_same(lab):
    bare = lab.train(COMPILING)
    watched = lab.cli("run", "--quiet", "--", sys.executable, "train.py")
    assert json.loads(watched.stdout) == json.loads(bare.stdout)
    assert "watchtrain" not in watched.stderr
    assert lab.load().curve("loss").steps.tolist() == list(range(1, 25))


def test_finish_undoes_every_hook_and_a_missing_one_costs_one_warning(lab):
    done = lab.train("""
        import sys, torch, torch._dynamo, watchtrain
        from torch.utils.data import dataloader

        optimizers = sys.modules["torch.optim.optimizer"]
        owners = (
            torch, torch.autograd, torch.serialization, torch.optim.Optimizer, torch.nn.Module,
            dataloader.DataLoader, dataloader._BaseDataLoaderIter, torch.amp.GradScaler,
            torch._dynamo.eval_frame.OptimizeContext, torch._dynamo.eval_frame.OptimizedModule,
        )

        def state():
            functions = [{name: f for name, f in vars(owner).items() if callable(f)} for owner in owners]
            hooks = torch.nn.modules.module._global_forward_pre_hooks, optimizers._global_optimizer_post_hooks
            return functions, list(sys.meta_path), [len(found) for found in hooks]

        def train():
            model = torch.nn.Linear(2, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for x in dataloader.DataLoader(torch.ones(6, 2), batch_size=2):
                model(x).sum().backward()
                optimizer.step()

        train()
        torch.compile(abs, backend="eager")  # it has patches of its own
        before, base = state(), dataloader._BaseDataLoaderIter
        del dataloader._BaseDataLoaderIter
        with watchtrain.start(auto=True, quiet=True):
            train()
            torch.compile(torch.nn.Linear(2, 1), backend="eager")
            assert state() != before
        assert state() == before
        train()
    """)
    (warning,) = [line for line in done.stderr.splitlines() if "watchtrain" in line]
    assert "has cost the waits for batches" in warning
    assert lab.load().step == 3
