"""Through a real trainer and its collector."""

import contextlib
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.fake_nvml import GIB, GPU_LOST
from tests.support.processes import until
from watchtrain.collector.sensors import cgroups
from watchtrain.records import tables
from watchtrain.records.hardware import Gpu, GpuError

MIB = 2**20
STEPPING = """
    import select, sys, watchtrain
    watch = watchtrain.start()
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        watch.step(1.0)
"""


def host_of(lab, condition):
    def found():
        hosts = lab.load().hosts if any(lab.runs.glob("*/*.wt")) else []
        return next(filter(condition, hosts), None)

    return until(found, every=0.25)


def test_the_runs_own_card_is_recorded_and_its_loss_is_told(lab, driver):
    driver.add_card("GPU-a", use=5)
    driver.add_card("GPU-b", milliwatts=None)
    trainer = lab.start(STEPPING, env=driver.env | {"CUDA_VISIBLE_DEVICES": "1"})
    driver.set(1, processes=(trainer.pid, GIB))
    host = host_of(lab, lambda host: any(gpu.in_use for gpu in host.facts(Gpu)) and host.tables(tables.GPU))
    card = host.table(tables.GPU, "GPU-b")
    assert list(host.tables(tables.GPU)) == ["GPU-b"]
    assert (card.last("utilization"), card.last("power_watts")) == (pytest.approx(0.8), None)
    driver.set(1, error=GPU_LOST)
    host_of(lab, lambda host: "GPU 1 is lost" in host.fact(GpuError).reason)
    trainer.communicate("\n")
    assert (trainer.returncode, lab.report()["run"]["state"]) == (0, "finished")


@pytest.mark.parametrize("fault", [{"hang": 1}, {"error": 999}], ids=["hangs", "fails"])
def test_a_broken_driver_stops_neither_the_host_readings_nor_the_exit(lab, driver, fault):
    driver.set(**fault)
    trainer = lab.start(STEPPING, env=driver.env)
    host = host_of(lab, lambda host: host.table(tables.HOST).last("cpu_cores") is not None)
    assert (
        0 < host.table(tables.HOST).last("memory_bytes") < host.table(tables.HOST).last("memory_limit_bytes")
    )
    trainer.communicate("\n")
    assert trainer.returncode == 0
    until(lambda: not lab.collectors())


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("raise ModuleNotFoundError(name='pynvml')", "nvidia-ml-py is not installed"),
        ("print 'for Python 2'", "The pynvml module does not work (SyntaxError"),
        ("import warnings; warnings.warn('deprecated', FutureWarning)", "has no attribute 'nvmlInit'"),
    ],
    ids=["missing", "fails", "warns and is empty"],
)
def test_a_bad_pynvml_costs_only_the_gpu_readings(lab, module, reason):
    shadow = lab.write(module, "shadow/pynvml.py").parent
    trainer = lab.start(STEPPING, env={"PYTHONPATH": str(shadow)})
    host = host_of(lab, lambda host: host.fact(GpuError) and len(host.table(tables.HOST)))
    assert reason in host.fact(GpuError).reason
    errors = trainer.communicate("\n")[1]
    assert all(line.startswith("watchtrain: ") for line in errors.splitlines())
    assert lab.report()["run"]["state"] == "finished"


@pytest.fixture
def limited_group(lab):
    """A new memory cgroup below this process's own, of 600 MiB and no swap."""
    (counter, *_) = cgroups.limits_of(os.getpid(), cgroups.mounts(), 0).oom_counters
    folder = Path(counter).parent / f"watchtrain-test-{os.getpid()}"
    limits = {"memory.limit_in_bytes": 600 * MIB, "memory.max": 600 * MIB}
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot create a cgroup: {error}")
    try:
        if not any((folder / name).exists() for name in limits):
            pytest.skip("the memory controller is not delegated to this cgroup")
        for name, value in (limits | {"memory.swappiness": 0, "memory.swap.max": 0}).items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        yield folder
    finally:
        lab.close()
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(psutil.Error):
                psutil.Process(int(pid)).kill()
        until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_a_real_leak_is_forecast_before_the_kernel_kills_it_and_the_kill_is_told(lab, limited_group):
    trainer = lab.start(
        """
        import os, pathlib, select, sys, time
        pathlib.Path(sys.argv[1]).write_text(str(os.getpid()))
        import watchtrain
        watch, kept, began = watchtrain.start(), [], time.monotonic()
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            while len(kept) < 8 * (time.monotonic() - began):
                kept.append(b"x" * 2**20)
            watch.step(1.0)
        while True:
            kept.append(b"x" * 2**20)
        """,
        limited_group / "cgroup.procs",
    )
    host = host_of(lab, lambda host: ("host-oom-risk", "") in host.findings)
    finding = host.findings["host-oom-risk", ""]
    assert "the trainer grows" in finding.message
    assert finding.forecast.limit_bytes == pytest.approx(600 * MIB)
    assert finding.forecast.full_time - host.opening.time == pytest.approx(68, rel=0.25)
    trainer.stdin.close()
    assert trainer.wait() == -signal.SIGKILL
    assert "the kernel's OOM killer" in lab.finding("crash")["message"]
