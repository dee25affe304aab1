import numpy as np
import pytest

from tests.support.streams import FakeHost
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.lifecycle import Threads, WorkersUseGpu
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import Frame, Site
from watchtrain.rules import input_pipeline, pauses, slowdown

RULES = (*input_pipeline.RULES, *slowdown.RULES, *pauses.RULES)


def site(line, text="work()", call="", phase=tables.TRAINING, fetching=False, worker=False):
    return Site(Frame("/src/train.py", line, "main", True, text), call, phase, fetching, worker)


def new_host(workers=0, cores=16):
    host = FakeHost(rules=RULES, run=Run(keep=2048))
    host.add(Loader(0, "training", "training", 1000, 32, workers, False, False, None, "Photos"))
    host.row(tables.HOST, cpu_limit_cores=cores)
    return host


def train(host, seconds, step=0.1, wait=0.0, sites=None, usage=None, tallies=None):
    end = host.now + seconds
    while host.now < end:
        length = step() if callable(step) else step
        host.steps(max(round(1 / length), 1), seconds=length, wait=wait)
        for place, share in (sites or {}).items():
            host.sample(place, share)
        for label, amount in (tallies or {}).items():
            host.row(tables.COUNTERS, 0, label, amount=amount)
        if usage:
            host.row(tables.PROCESSES, 0, **usage)
        host.judge()


def test_input_bound_names_the_line_and_workers_to_try_and_clears():
    host, decode = new_host(), site(31, call="Image.convert", fetching=True)
    train(host, 12, wait=0.06, sites={decode: 0.6, site(40): 0.4}, usage={"cpu_cores": 1.0})
    found = host.firing["input-bound"]
    assert found.message.startswith("60% of the time") and "Image.convert" in found.message
    assert found.where == decode.frame
    assert "try num_workers=2" in found.advice
    train(host, 20, wait=0.001)
    assert not host.firing


@pytest.mark.parametrize(("share", "fires"), [(0.7, True), (0.1, False)])
def test_samples_stand_in_for_a_wait_that_nothing_times(share, fires):
    host = new_host()
    train(host, 12, wait=np.nan, sites={site(31, fetching=True): share, site(40): 1 - share})
    assert [found.where.line for found in host.firing.values()] == [31] * fires


def test_more_workers_are_not_suggested_where_the_cores_are_all_busy():
    host, decode = new_host(workers=4, cores=4), site(31, phase="", worker=True)
    sites = {decode: 4.0, site(40, call="Queue.get", fetching=True): 0.7}
    train(host, 12, wait=0.07, sites=sites, usage={"cpu_cores": 0.3, "worker_cpu_cores": 3.6})
    assert host.firing["input-bound"].where == decode.frame
    assert "more workers cannot help" in host.firing["input-bound"].advice


def test_storage_and_gpu_settings_shape_the_advice():
    host = new_host(workers=2)
    host.add(CudaDevice(0, "GPU-1", 2**34), WorkersUseGpu(0))
    train(host, 12, wait=0.07, usage={"worker_cpu_cores": 0.2, "storage_cores": 1.7})
    assert "own disk" in host.firing["input-bound"].advice
    assert "use the GPU themselves" in host.firing["input-bound"].advice


@pytest.mark.parametrize(("host_wait", "gpu_wait", "fires"), [(0.07, 0.02, False), (0.01, 0.6, True)])
def test_the_gpus_own_wait_overrules_the_hosts(host_wait, gpu_wait, fires):
    host = new_host()
    train(host, 15, wait=host_wait, tallies={"gpu_wait_seconds": gpu_wait, "gpu_timed_seconds": 1.0})
    assert bool(host.firing) == fires


def test_one_long_wait_is_not_input_bound_nor_a_slowdown():
    host = new_host()
    train(host, 15)
    host.steps(seconds=25.0, wait=24.9)
    train(host, 30)
    assert not host.fired


@pytest.mark.parametrize(
    ("workers", "threads", "usage", "advice"),
    [
        (16, 1, {"worker_cpu_cores": 3.8, "queued_cores": 11}, "num_workers=4"),
        (0, 32, {"cpu_cores": 3.9, "queued_cores": 20}, "set_num_threads(4)"),
        (16, 1, {"worker_cpu_cores": 1.0, "cpu_cores": 1.0, "queued_cores": 0.2}, None),
        (2, 4, {"cpu_cores": 1.0, "queued_cores": 6}, None),
    ],
)
def test_oversubscribed_needs_a_queue_of_the_runs_own_making(workers, threads, usage, advice):
    host = new_host(workers, cores=4)
    host.add(Threads(0, threads))
    train(host, 15, usage=usage)
    assert [advice in found.advice for found in host.firing.values()] == [True] * bool(advice)


def test_a_sudden_slowdown_gives_its_onset_and_the_line_that_grew_and_clears():
    host, penalty = new_host(), site(55)
    train(host, 60, sites={site(40): 1.0})
    onset = host.step
    train(host, 15, step=0.25, sites={site(40): 0.4, penalty: 0.6})
    found = host.firing["slowdown"]
    assert found.where == penalty.frame
    assert abs(found.step - onset) <= 10
    assert "at once" in found.evidence[0]
    train(host, 30)
    assert not host.firing


def test_a_creeping_slowdown_is_found():
    host = new_host()
    train(host, 900, step=lambda: 0.1 + host.step * 2e-5)
    assert "by degrees" in host.firing["slowdown"].evidence[0]


@pytest.mark.parametrize("seed", range(3))
def test_noise_and_a_slow_start_are_no_slowdown(seed):
    host, random = new_host(), np.random.default_rng(seed)
    train(host, 20, step=0.5)
    train(host, 400, step=lambda: 0.1 * random.lognormal(0, 0.2))
    assert not host.fired


def test_batches_that_grow_on_purpose_are_no_slowdown():
    host = new_host()
    train(host, 60, tallies={"samples": 320})
    train(host, 60, step=0.2, tallies={"samples": 320})
    assert not host.fired


@pytest.mark.parametrize(
    ("phase", "seconds", "fires"),
    [(tables.CHECKPOINT, 5, True), (tables.CHECKPOINT, 1, False), (tables.VALIDATION, 20, False)],
)
def test_pauses_are_judged_by_their_share(phase, seconds, fires):
    host = new_host()
    for _ in range(6):
        train(host, 8)
        host.phase(phase, seconds)
        host.sample(site(70, phase=phase), seconds)
    assert [(found.kind, found.where.line) for found in host.firing.values()] == [("pauses", 70)] * fires


def test_slow_epoch_starts_are_pauses_that_persistent_workers_mend():
    host = new_host(workers=4)
    for _ in range(8):
        host.steps(seconds=3.1, wait=3.0)
        train(host, 4)
        host.row(tables.EPOCHS, 0, step=host.step, seconds=7.1, batches=41, first_wait_seconds=3.0)
    assert list(host.firing) == ["pauses"]
    assert "persistent_workers=True" in host.firing["pauses"].advice


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (site(60, call="torch.save"), "checkpoints"),
        (site(60, call="SummaryWriter.add_histogram"), "logging"),
        (site(60, call="Figure.savefig", phase="pictures"), "logging"),
        (site(60, "print(net.fit(x, y))", "NeuralNet.fit"), None),
        (site(60, "logger.info(solve(matrix))"), None),
        (site(60, phase="log_probs"), None),
    ],
)
def test_pauses_are_known_by_the_call_that_the_samples_are_in(place, cause):
    host = new_host()
    train(host, 15, sites={site(40): 0.5, place: 0.5})
    assert [cause in found.message for found in host.firing.values()] == [True] * bool(cause)


def test_the_name_of_a_phase_makes_no_pause():
    host = new_host()
    for _ in range(6):
        train(host, 2)
        host.phase("log_probs", 5)
    assert not host.firing


def test_one_long_pause_is_no_pattern():
    host = new_host()
    train(host, 2, sites={site(40): 1.0})
    for _ in range(25):
        host.now += 1
        host.sample(site(60, call="torch.save"), 1.0)
        host.row(tables.COUNTERS, 0, "gc_seconds", amount=1.0)
        host.judge()
    train(host, 20, sites={site(40): 1.0})
    assert not host.fired


@pytest.mark.parametrize("clock_seconds", [100, -9000])
def test_a_later_attempt_is_judged_alike_whatever_its_hosts_clock_says(clock_seconds):
    first = new_host()
    train(first, 3)
    host = FakeHost(rules=RULES, run=first.run, attempt=1, host="node1", time=first.now + clock_seconds)
    decode = site(31, fetching=True)
    train(host, 12, wait=0.06, sites={decode: 0.6, site(40): 0.4})
    assert host.firing["input-bound"].where == decode.frame
    train(host, 90, sites={site(40): 0.5, site(60, call="torch.save"): 0.5})
    assert "checkpoints" in host.firing["pauses"].message
