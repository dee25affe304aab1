import pytest

from tests.support.streams import FakeHost
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.lifecycle import Ending
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import Frame, Site, Stack, Stacks
from watchtrain.records.wire import Presence
from watchtrain.report.findings import finding_line
from watchtrain.rules import stall

LOOP = Frame("/src/train.py", 20, "main", True)
LOADER = Frame("/lib/site-packages/torch/utils/data/dataloader.py", 9, "_get_data", False)
FETCH = Frame("/lib/site-packages/torch/utils/data/_utils/fetch.py", 5, "fetch", False)
DATASET = Frame("/src/data.py", 7, "__getitem__", True)
BACKWARD = Frame("/lib/site-packages/torch/autograd/graph.py", 3, "_engine_run_backward", False)


def trained(step_seconds=0.1, count=50, **options):
    host = FakeHost(rules=stall.RULES, **options)
    host.steps(count, seconds=step_seconds)
    host.heartbeat()
    return host


def seconds_until_stall(host, most=400, usage=None, stacks=(), each_second=lambda: None, **fields):
    for idle in range(1, most + 1):
        host.now += 1
        host.heartbeat(idle_seconds=idle, **fields)
        if usage:
            host.row(tables.PROCESSES, 0, **usage)
        if stacks and idle == 6:
            host.add(Stacks(host.now, "idle", stacks))
        each_second()
        host.judge()
        if host.firing:
            return idle
    return None


def test_a_quick_loop_is_flagged_at_ten_seconds_and_clears_when_it_moves():
    host = trained()
    assert seconds_until_stall(host) == 10
    assert "after step 50, in training" in host.firing["stall"].message
    host.steps(seconds=1.0)
    host.heartbeat()
    host.judge()
    assert not host.firing


def test_a_routine_stack_does_not_hide_the_workers_that_were_just_asked_for():
    host = trained()
    trainer, worker = Stack(0, 1, False, (LOOP,)), Stack(0, 2, True, (DATASET,))
    host.add(Stacks(host.now, "request", (trainer, worker)), Stacks(host.now + 0.1, "routine", (trainer,)))
    assert host.run.lead.stacks() == [trainer, worker]
    host.add(Stacks(host.now + 30, "routine", (trainer,)))
    assert host.run.lead.stacks() == [trainer]


def test_a_slow_loop_sets_its_own_limit():
    assert seconds_until_stall(trained(step_seconds=30, count=8)) == 150


@pytest.mark.parametrize("phase", [tables.STARTUP, tables.CHECKPOINT, tables.VALIDATION])
def test_a_phase_without_a_pace_gets_longer_but_a_hang_in_it_is_flagged(phase):
    host = FakeHost(rules=stall.RULES) if phase == tables.STARTUP else trained()
    assert seconds_until_stall(host, phase=phase) == 45
    assert f"in {phase}" in host.firing["stall"].message


def test_so_is_the_first_batch_of_a_validation_that_has_run_before():
    host = trained()
    for _ in range(3):
        host.phase(tables.VALIDATION, 1.0)
    assert seconds_until_stall(host, phase=tables.VALIDATION, fetching=1) == 10


@pytest.mark.parametrize(("fetching", "seconds"), [(0, None), (1, 10)])
def test_a_notebooks_later_cells_are_not_training_until_they_fetch(fetching, seconds):
    host = trained()
    host.now += 5
    host.heartbeat(tables.PAUSED, idle_seconds=5)
    for waited in range(1, 100):
        host.now += 1
        host.heartbeat(idle_seconds=5 + waited, fetching=fetching)
        host.judge()
        if host.firing:
            break
    assert (waited if host.firing else None) == seconds


def test_validation_that_has_shown_its_pace_is_flagged_as_soon_as_training():
    assert seconds_until_stall(trained(), phase=tables.VALIDATION, batches=20) == 10


@pytest.mark.parametrize(
    "life",
    [
        {"compiling": 1},
        {"variety": 12},
        {"phase": tables.CHECKPOINT, "usage": {"written_bytes_per_second": 5e7}},
        {"phase": tables.PAUSED},
        {"usage": {"worker_cpu_cores": 0.2}},
        {"usage": {"worker_cpu_cores": 1.0}, "fetching": 1, "batches": 50},
    ],
)
def test_signs_of_work_are_no_stall(life):
    assert seconds_until_stall(trained(), **life) is None


@pytest.mark.parametrize(
    ("lines", "usage", "fields", "seconds"),
    [
        ((1, 2), {"cpu_cores": 1.0}, {"variety": 2}, None),
        ((1,), {"cpu_cores": 1.0}, {"variety": 3}, 20),
        ((), {"cpu_cores": 1.0}, {"variety": 0}, 10),
        ((1, 2), {"cpu_cores": 0.01}, {"variety": 2}, 10),
        ((1, 2), {"cpu_cores": 1.0}, {"variety": 20, "fetching": 1, "batches": 50}, 10),
    ],
    ids=["computes on two lines", "spins on one", "holds the GIL", "polls", "rejects every sample"],
)
def test_a_busy_trainer_works_if_its_place_changes(lines, usage, fields, seconds):
    host = trained()

    def sample():
        for line in lines:
            host.now += 1e-6
            host.sample(Site(LOOP._replace(line=line), "", tables.TRAINING, False, False), 0.5)

    assert seconds_until_stall(host, most=100, usage=usage, each_second=sample, **fields) == seconds


def test_a_loader_worker_that_spins_is_no_busy_child():
    host = trained()
    host.add(Loader(0, "training", "training", 1000, 32, 2, False, False, None, "Photos"))
    assert seconds_until_stall(host, usage={"worker_cpu_cores": 1.0}, fetching=1, batches=50) == 10


def test_a_helper_process_that_wakes_now_and_then_hides_no_hang():
    host = trained()
    cores = iter([0.0, 0.0, 0.0, 0.5] * 100)

    def read_sensors():
        host.row(tables.PROCESSES, 0, worker_cpu_cores=next(cores))

    assert seconds_until_stall(host, each_second=read_sensors) == 10


def test_a_few_quick_steps_set_no_pace():
    assert seconds_until_stall(trained(count=3)) == 45


def test_a_pause_that_keeps_ending_by_itself_is_learnt():
    host = trained(run=Run(keep=64))
    flagged = []
    for _ in range(3):
        flagged.append(seconds_until_stall(host, most=20))
        host.steps(seconds=10.0)
        host.heartbeat()
        host.judge()
        host.steps(10_000)
    assert flagged == [10, 10, None]


@pytest.mark.parametrize(("batches", "blames_fork"), [(0, True), (40, False)])
def test_the_stuck_worker_is_blamed_and_not_the_loop_that_waits(batches, blames_fork):
    host = trained()
    stacks = (
        Stack(0, 1, False, (LOOP, LOADER), "io"),
        Stack(0, 2, True, (LOADER,), "io"),
        Stack(0, 3, True, (FETCH, DATASET), "lock"),
    )
    seconds_until_stall(host, stacks=stacks, fetching=1, batches=batches)
    found = host.firing["stall"]
    assert ("fork" in found.advice) == blames_fork
    assert (found.where, found.stacks) == (DATASET, stacks)
    assert "a loader worker is waiting on a lock" in found.message


def test_the_rank_outside_the_collective_is_the_odd_one():
    host = trained(ranks=(0, 1, 2, 3))
    stacks = tuple(
        Stack(rank, rank, False, (DATASET,) if rank == 2 else (LOOP, BACKWARD)) for rank in range(4)
    )
    seconds_until_stall(host, stacks=stacks)
    found = host.firing["stall"]
    assert (found.rank, found.where) == (2, DATASET)
    assert found.message.startswith("Rank 2 is the odd one out")
    assert finding_line(found).count("data.py:7") == finding_line(found).count("after step 50") == 1
    assert any(line.startswith("Ranks 0-1, 3: after step 50") for line in found.evidence)


def test_ranks_may_wait_for_one_that_validates():
    host = trained(ranks=(0, 1))

    def validate():
        host.heartbeat(tables.VALIDATION, rank=0, batches=30)

    assert seconds_until_stall(host, rank=1, each_second=validate) is None


def test_a_rank_that_has_finished_is_named_when_the_rest_wait_for_it():
    host = trained(ranks=(0, 1))
    host.add(Ending(0, host.now, "finished"))
    seconds_until_stall(host, rank=1)
    assert "Rank 0 is the odd one out, finished" in host.firing["stall"].message


def test_a_host_whose_clock_is_far_off_causes_no_stall_but_a_silent_one_is_named():
    host = trained(world_size=2)
    other = FakeHost(run=host.run, node=1, host="node1", ranks=(1,), world_size=2, time=host.now - 9000)
    for _ in range(30):
        for each in (other, host):
            each.steps(10)
            each.heartbeat()
        host.judge()
    assert not host.fired

    def fall_silent():
        host.run.note_presence(Presence(other.stream, "alive", other.host.presence.age_seconds + 1))

    assert seconds_until_stall(host, each_second=fall_silent) == 10
    assert "not heard from" in host.firing["stall"].message


@pytest.mark.parametrize(("state", "stays"), [("killed", True), ("finished", False)])
def test_a_stall_stands_if_the_run_was_killed_in_it(state, stays):
    host = trained()
    seconds_until_stall(host)
    host.end(state)
    host.judge(final=True)
    assert bool(host.firing) == stays
