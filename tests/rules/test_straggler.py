import numpy as np
import pytest

from tests.support.streams import START, FakeHost
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice
from watchtrain.records.stacks import Frame, Site
from watchtrain.rules.straggler import RULES


def site(line, text, call="", inside="", phase=tables.TRAINING):
    return Site(Frame("/src/train.py", line, "main", True, text), call, phase, False, False, inside)


WORK, EXTRA = site(1, "x = augment(x)"), site(2, "plot(x)")
FORWARD = site(3, "y = model(x)", "DistributedDataParallel.forward", "parallel")
BACKWARD = site(4, "loss.backward()", "Tensor.backward", "backward")
BARRIER = site(5, "sync()", "torch.barrier", "collective")
NATIVE_WAIT = site(7, "handle.wait()")
SAVE = site(6, "torch.save(state, path)", phase=tables.CHECKPOINT)


def cluster(count):
    """A rank on each host, with clocks that are hours apart."""
    first = FakeHost(world_size=count, rules=RULES)
    others = (
        FakeHost(ranks=(n,), world_size=count, run=first.run, node=n, host=f"node{n}", time=START - 9000 * n)
        for n in range(1, count)
    )
    return [first, *others]


def train(hosts, seconds, shares=lambda rank: {}, wait=lambda rank: 0.0, tallies=lambda rank: {}, noise=None):
    for _ in range(seconds):
        for rank, host in enumerate(hosts):
            host.steps(10, 0.1, wait(rank))
            sites = shares(rank)
            times = noise.multinomial(20, list(sites.values())) / 20 if noise else sites.values()
            for where, time in zip(sites, times, strict=True):
                host.sample(where, time, rank)
            for name, amount in tallies(rank).items():
                host.row(tables.COUNTERS, rank, name, amount=amount)
        hosts[0].judge()
    return hosts[0].firing.get("straggler")


def test_a_rank_that_waits_for_data_is_named_until_it_recovers():
    hosts = cluster(4)
    finding = train(hosts, 15, wait=lambda rank: 0.06 if rank == 2 else 0.001)
    assert finding.message.startswith("Rank 2 on node2 is slow in data loading, which costs the others 59%")
    assert train(hosts, 40, wait=lambda rank: 0.001) is None


@pytest.mark.parametrize("slow", [0, 1])
@pytest.mark.parametrize("waiting", [FORWARD, BACKWARD, BARRIER, NATIVE_WAIT])
def test_of_two_ranks_the_one_that_waits_is_never_blamed(slow, waiting):
    finding = train(cluster(2), 20, lambda rank: {WORK: 0.5, EXTRA if rank == slow else waiting: 0.5})
    assert (finding.rank, finding.where.line) == (slow, 2)


@pytest.mark.parametrize("text", ["barrier_loss = f(x)", "y = np.broadcast_to(x, n)", "d = dist.sample()"])
def test_words_in_a_line_do_not_excuse_a_slow_rank(text):
    finding = train(cluster(2), 20, lambda rank: {WORK: 0.5, site(8, text) if rank else BACKWARD: 0.5})
    assert (finding.rank, finding.where.line) == (1, 8)


def test_a_wait_for_the_gpu_is_not_a_ranks_own_work():
    hosts = cluster(2)
    for rank, host in enumerate(hosts):
        host.add(CudaDevice(rank, f"GPU-{rank}", 2**30))
    assert train(hosts, 20, lambda rank: {WORK: 0.5, EXTRA if rank else site(9, "x.item()"): 0.5}).rank == 1


def test_a_slow_forward_pass_shows_against_the_others_wait_in_backward():
    def tallies(rank):
        return {"forward_seconds": 0.7 if rank else 0.2, "backward_seconds": 0.2 if rank else 0.7}

    assert "Rank 1 on node1 is slow in the forward pass" in train(cluster(2), 15, tallies=tallies).message


def test_several_slow_ranks_are_one_finding():
    finding = train(cluster(6), 15, wait=lambda rank: 0.05 + rank / 1000 if rank > 3 else 0.0)
    assert (finding.rank, finding.evidence[-1]) == (5, "Also slow: rank 4.")


def test_sampling_noise_among_many_equal_ranks_is_no_alarm():
    hosts = cluster(16)
    train(hosts, 45, lambda rank: {WORK: 0.4, FORWARD: 0.2, BACKWARD: 0.4}, noise=np.random.default_rng(0))
    assert not hosts[0].fired


def test_ranks_that_all_wait_for_data_have_no_straggler():
    hosts = cluster(2)
    train(hosts, 20, wait=lambda rank: 0.07)
    assert not hosts[0].fired


@pytest.mark.parametrize("waiting", [FORWARD, BACKWARD, BARRIER])
def test_nobody_is_blamed_for_checkpoints_that_one_rank_writes(waiting):
    saver, other = cluster(2)
    for _ in range(30):
        saver.steps(10, 0.05)
        saver.phase(tables.CHECKPOINT, 0.5)
        other.steps(10, 0.1)
        for rank, (host, rest) in enumerate(((saver, SAVE), (other, waiting))):
            host.sample(WORK, 0.5, rank)
            host.sample(rest, 0.5, rank)
        saver.judge()
    assert not saver.fired


def test_one_long_pause_is_no_straggler():
    hosts = cluster(2)
    usual = {WORK: 0.3, BACKWARD: 0.7}
    train(hosts, 20, lambda rank: usual)
    train(hosts, 6, lambda rank: {BACKWARD if rank else EXTRA: 1.0})
    train(hosts, 25, lambda rank: usual)
    assert not hosts[0].fired


def test_host_work_that_hides_behind_a_busy_gpu_is_no_alarm():
    hosts = cluster(2)
    hosts[0].add(CudaDevice(0, "GPU-0", 2**30))
    for _ in range(20):
        hosts[0].row(tables.GPU, None, "GPU-0", utilization=0.99)
        train(hosts, 1, lambda rank: {WORK: 0.5, BACKWARD if rank else EXTRA: 0.5})
    assert not hosts[0].fired


def test_tasks_that_go_at_their_own_pace_wait_for_nobody():
    hosts = cluster(2)
    for _ in range(20):
        hosts[0].steps(10, 0.1, 0.0)
        hosts[1].steps(5, 0.2, 0.1)
        hosts[0].judge()
    assert not hosts[0].fired
