import math

import numpy as np
import pytest
import torch

from watchtrain.records import tables
from watchtrain.records.hardware import GPU_TIMED, CudaDevice


@pytest.mark.parametrize("style", ["calls", "hooks"])
def test_nothing_syncs(train, style):
    run = train(
        """
        import sys
        from torch.utils.data import DataLoader, TensorDataset

        hooks = sys.argv[1] == "hooks"
        watch = watchtrain.start(auto=hooks)
        model = torch.nn.Linear(8, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        inputs = torch.randn(16, 8, device="cuda")
        loader = DataLoader(TensorDataset(torch.arange(15)))

        def epoch():
            for _ in loader if hooks else watch.wrap(loader):
                loss = model(inputs).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if not hooks:
                    watch.step(loss)
                    watch.log(twice=loss * 2)
                time.sleep(0.08)

        keep_busy(0.001)
        torch.cuda.set_sync_debug_mode("error")
        epoch()

        # The debug mode misses some syncs. Any at all would wait for this kernel.
        keep_busy(5)
        finished = torch.cuda.Event()
        finished.record()
        epoch()
        assert not finished.query(), "the host waited for the card"
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        """,
        style,
    )
    losses = run.curve("loss").values
    assert len(losses) == 30
    assert (np.diff(losses) < 0).all()
    assert run.lead.counter_total(GPU_TIMED) > 0


def test_values_are_right_and_nothing_is_kept_or_reset(train):
    run = train(
        """
        watch = watchtrain.start()
        on_card = lambda value, dtype=None: torch.tensor(value, dtype=dtype, device="cuda")
        with torch.inference_mode():
            watch.step(on_card(1.0))

        loss = on_card(8.0)
        keep_busy(0.2)
        watch.step(loss)
        loss /= 4

        with torch.cuda.stream(torch.cuda.Stream()):
            loss = on_card(1.0)
            keep_busy(0.2)
            watch.step(loss.mul_(3))
        torch.cuda.synchronize()

        watch.step(
            on_card(float("nan")),
            double=on_card(0.1, torch.float64),
            half=on_card([float("inf")], torch.float16),
            brain=on_card([[1.5]], torch.bfloat16),
            long=on_card(2**40 + 1),
            flag=on_card(True),
            strided=on_card([[1.0, 2.0], [3.0, 4.0]])[1:, 1],
        )

        weight = torch.ones(2**24, device="cuda", requires_grad=True)
        held = torch.cuda.memory_allocated()
        watch.step((weight * 0).exp().mean())
        assert torch.cuda.memory_allocated() == held, "the loss or its graph is kept"
        peak = torch.cuda.max_memory_allocated()
        assert peak > held
        for _ in for_seconds(1.5, pause=0.05):
            watch.log(tick=1)
        watch.finish()
        assert torch.cuda.max_memory_allocated() == peak, "the peak was reset"
        """
    )
    np.testing.assert_equal(run.curve("loss").values, [1, 8, 3, math.nan, 1])
    others = {"double": 0.1, "half": math.inf, "brain": 1.5, "long": 2**40 + 1, "flag": 1, "strided": 4}
    assert {name: run.curve(name).values[0] for name in others} == others
    (allocator,) = run.lead.tables(tables.ALLOCATOR).values()
    assert 2**26 <= allocator.last("allocated_bytes") < allocator.last("peak_bytes")


def test_no_context_is_created(train):
    run = train(
        """
        watch = watchtrain.start()
        for _ in watch.wrap(for_seconds(1.2, pause=0.02)):
            watch.step(1.0)
        assert not torch.cuda.is_initialized()
        torch.cuda.init()
        contexts = lambda: [torch._C._cuda_hasPrimaryContext(n) for n in range(torch.cuda.device_count())]
        before = contexts()
        for _ in watch.wrap(for_seconds(1.2, pause=0.02)):
            watch.step(1.0)
        assert contexts() == before

        # With several cards, this is not the current one.
        loss = torch.ones((), device=f"cuda:{torch.cuda.device_count() - 1}") * 2
        before = contexts()
        for _ in watch.wrap(for_seconds(1.5, pause=0.02)):
            watch.step(loss)
        watch.finish()
        assert (contexts(), torch.cuda.current_device()) == (before, 0)
        """
    )
    assert (len(run.lead.facts(CudaDevice)), run.curve("loss").values[-1]) == (1, 2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_values_come_from_several_cards(train):
    run = train(
        """
        watch = watchtrain.start()
        for number in range(20):
            first, second = (torch.full((), number + card / 2, device=f"cuda:{card}") for card in (0, 1))
            watch.step(first, other=second)
        """
    )
    assert (run.curve("other").values - run.curve("loss").values).tolist() == [0.5] * 20
    assert len({device.subject for device in run.lead.facts(CudaDevice)}) == 2


def test_a_graph_is_captured_with_watchtrain_called_inside(train):
    run = train(
        """
        watch = watchtrain.start()
        counter = torch.zeros((), device="cuda")
        for _ in watch.wrap(range(5)):
            watch.step(counter.add_(1))
            time.sleep(0.3)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # in its default mode, a query from any thread aborts the capture
            for _ in watch.wrap(range(1)):
                counter.add_(1)
                time.sleep(1.2)
                watch.log(captured=counter)
        for _ in watch.wrap(range(5)):
            graph.replay()
            watch.step(counter)
        """,
        allowed=["while a CUDA graph was captured"],
    )
    assert run.curve("loss").values.tolist() == list(range(1, 11))
    assert "captured" not in run.metrics


def test_reduce_overhead_may_overwrite_its_outputs(train):
    pytest.importorskip("triton")
    run = train(
        """
        from torch._dynamo.utils import counters

        watch = watchtrain.start()
        compiled = torch.compile(lambda x: (x * 2).sum(), mode="reduce-overhead")
        for number in watch.wrap(range(40)):
            torch.compiler.cudagraph_mark_step_begin()
            keep_busy(0.01)
            watch.step(compiled(torch.full((4,), float(number), device="cuda")))
            time.sleep(0.01)
        torch.cuda.synchronize()
        assert not counters["inductor"]["cudagraph_skips"], "no graph was used"
        """
    )
    assert run.curve("loss").values.tolist() == [8 * number for number in range(40)]


def test_forked_workers_and_a_fault_on_the_card_end_as_without_watchtrain(train):
    run = train(
        """
        import gc

        class Collecting(torch.utils.data.Dataset):
            __len__ = lambda self: 4
            __getitem__ = lambda self, index: gc.collect()

        loader = torch.utils.data.DataLoader(Collecting(), num_workers=1, multiprocessing_context="fork")
        watch, values = watchtrain.start(), torch.ones(4, device="cuda")
        for _ in range(2):
            for _ in watch.wrap(loader):
                watch.step(values.sum())
                time.sleep(0.11)
        values[torch.tensor([9], device="cuda")].sum().item()
        """,
        status=1,
    )
    assert (run.step, run.state) == (8, "failed")
    assert "device-side assert" in run.lead.ending.failure.message


@pytest.mark.parametrize(
    "loss",
    [
        "F.cross_entropy(scores, labels)",
        "torch.mean(scores**2)",
        "F.cross_entropy(scores, labels, reduction='sum')",
    ],
)
def test_the_validation_loss_and_the_gradient_norm_take_no_sync(train, loss):
    run = train(f"""
        import torch.nn.functional as F
        from torch.utils.data import DataLoader

        watchtrain.start(auto=True)
        model = torch.nn.Linear(8, 3).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        inputs, labels = torch.randn(16, 8, device="cuda"), torch.zeros(16, dtype=torch.long, device="cuda")
        training, held_out = DataLoader(range(8)), DataLoader(range(3))

        def epoch():
            model.train()
            for _ in training:
                scores = model(inputs)
                optimizer.zero_grad()
                {loss}.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                time.sleep(0.05)
            model.eval()
            with torch.no_grad():
                for _ in held_out:
                    scores = model(inputs)
                    {loss}

        keep_busy(0.001)
        torch.cuda.set_sync_debug_mode("error")
        epoch()
        keep_busy(3)
        finished = torch.cuda.Event()
        finished.record()
        epoch()
        epoch()
        assert not finished.query(), "the host waited for the card"
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    """)
    assert len(run.curve("grad_norm").values) == 24
    assert run.curve("val_loss").steps.tolist() == [8, 16, 24]
