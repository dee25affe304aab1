"""These need a card that nothing else uses."""

import pytest

from watchtrain.records import tables
from watchtrain.records.hardware import GPU_TIMED, GPU_WAIT, CudaDevice, Gpu
from watchtrain.rules.crash import crash_finding


def card_of(run):
    """NVML's readings of the card that torch used."""
    (device,) = run.lead.facts(CudaDevice)
    host = run.lead.host
    assert host.fact(Gpu, device.subject).in_use
    readings = host.table(tables.GPU, device.subject)
    assert readings.last("memory_limit_bytes") in (None, pytest.approx(device.total_bytes, rel=0.05))
    if readings.mean("utilization") is None:
        pytest.skip("this card does not report its utilization")
    return readings


def test_a_real_leak_is_forecast_before_the_real_oom(train):
    run = train(
        """
        watch, kept, piece = watchtrain.start(), [], 16 * 2**20
        free, _ = torch.cuda.mem_get_info()
        ballast = torch.empty(max(free - 3 * 2**30, 0), dtype=torch.uint8, device="cuda")
        # The rest of the card is full after forty seconds, whatever its size.
        pieces_per_second = torch.cuda.mem_get_info()[0] / piece / 40
        began = time.monotonic()
        for _ in for_seconds(80, pause=0.05):
            while len(kept) < pieces_per_second * (time.monotonic() - began):
                kept.append(torch.ones(piece // 4, device="cuda"))
            watch.step(kept[-1][0])
        """,
        status=1,
    )
    (device,) = run.lead.facts(CudaDevice)
    risk, died = run.lead.host.findings["gpu-oom-risk", device.subject], run.lead.ending.time
    assert risk.time < died - 10
    assert risk.forecast.full_time == pytest.approx(died, abs=6)
    death = crash_finding(run)
    assert "out of memory" in death.message
    assert any("GPU memory" in line for line in death.evidence)
    assert run.lead.table(tables.ALLOCATOR, device.subject).last("ooms") == 1


def test_a_starved_gpu_is_flagged(train):
    run = train(
        """
        watch, loss = watchtrain.start(), torch.ones((), device="cuda")
        for _ in watch.wrap(for_seconds(32, pause=0.08)):
            keep_busy(0.005)
            watch.step(loss)
        """
    )
    assert run.lead.counter_total(GPU_WAIT) / run.lead.counter_total(GPU_TIMED) > 0.6
    assert card_of(run).mean("utilization") < 0.4
    findings = run.lead.host.findings
    assert "waits for data" in findings["low-gpu", ""].message
    assert findings["input-bound", ""].active


def test_a_busy_gpu_is_not_flagged_though_the_host_waits_for_batches(train):
    run = train(
        """
        matrix = torch.randn(2048, 2048, device="cuda")
        (matrix @ matrix).mean().item()
        began = time.monotonic()
        for _ in range(50):
            matrix @ matrix
        torch.cuda.synchronize()
        products = max(round(0.06 * 50 / (time.monotonic() - began)), 1)

        # Each batch takes 30 ms to come, while the card still works through the step before, of 60 ms.
        watch, earlier = watchtrain.start(), torch.cuda.Event()
        for _ in watch.wrap(for_seconds(32, pause=0.03)):
            for _ in range(products):
                result = matrix @ matrix
            watch.step(result.mean())
            earlier.synchronize()
            earlier = torch.cuda.Event()
            earlier.record()
        torch.cuda.synchronize()
        """
    )
    assert run.lead.counter_total(GPU_WAIT) / run.lead.counter_total(GPU_TIMED) < 0.05
    assert card_of(run).mean("utilization") > 0.75
    kinds = {kind for kind, _ in run.lead.host.findings}
    assert kinds.isdisjoint({"input-bound", "gpu-oom-risk", "stall"})
    assert ("low-gpu", "") not in run.lead.host.findings
