import math
import os
import time

import pytest

from tests.support.processes import until
from watchtrain.collector.sensors import usage
from watchtrain.collector.sensors.budget import Budget
from watchtrain.collector.sensors.processes import Processes

MIB = 2**20

# Each line on standard input is run, and answered.
OBEDIENT = """
    import os, sys, threading, time

    def in_child(work):
        done, tell = os.pipe()
        if not (pid := os.fork()):
            work()
            os.write(tell, b".")
            time.sleep(200)
        os.read(done, 1)
        return pid

    def brief_child(cpu_seconds):
        if not os.fork():
            while time.process_time() < cpu_seconds:
                pass
            os._exit(0)
        os.wait()

    for line in sys.stdin:
        print(eval(line), flush=True)
"""


@pytest.fixture
def trainer(lab, unpaced):
    process, processes = lab.start(OBEDIENT), Processes()

    def do(line):
        print(line, file=process.stdin, flush=True)
        return process.stdout.readline()

    def read(**other_ranks):
        return processes.read({0: process.pid, **other_ranks})[0]

    process.do, process.read = do, read
    do("0")
    return process


def test_forked_workers_count_only_for_the_pages_that_they_have_copied(trainer):
    trainer.do("len(data := bytearray(b'x') * 200 * 2**20)")
    trainer.do("[in_child(lambda: None) for _ in range(3)]")
    reading = [trainer.read() for _ in range(4)][-1]
    assert (reading.workers, reading.memory_bytes) == (3, pytest.approx(210 * MIB, abs=15 * MIB))
    assert reading.worker_memory_bytes < 25 * MIB
    trainer.do("in_child(lambda: [data.__setitem__(i, 0) for i in range(0, 100 * 2**20, 4096)])")
    reading = [trainer.read() for _ in range(5)][-1]
    assert reading.worker_memory_bytes == pytest.approx(110 * MIB, abs=25 * MIB)


def test_the_cpu_time_of_children_that_came_and_went_is_counted(trainer):
    began = time.monotonic()
    assert math.isnan(trainer.read().worker_cpu_cores)
    trainer.do("[brief_child(0.1) for _ in range(5)]")
    reading = trainer.read()
    assert reading.workers == 0
    assert reading.worker_cpu_cores * (time.monotonic() - began) >= 0.4
    assert reading.cpu_cores < reading.worker_cpu_cores / 4


def test_workers_of_any_thread_are_found_and_other_ranks_are_no_workers(trainer):
    other_rank = int(trainer.do("in_child(lambda: None)"))
    trainer.do("threading.Thread(target=lambda: (in_child(lambda: None), time.sleep(200))).start()")
    until(lambda: trainer.read().workers == 2)
    assert trainer.read(other=other_rank).workers == 1


def test_a_process_that_a_thread_of_another_program_started_is_found(trainer):
    program = "import os, threading; threading.Thread(target=os.system, args=['exec sleep 200']).start()"
    trainer.do(f"__import__('subprocess').Popen([sys.executable, '-c', {program!r}])")
    assert until(lambda: trainer.read().workers == 2)


def test_threads_that_wait_for_a_core_are_counted(trainer):
    trainer.do(f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])")
    trainer.do("[os.fork() or [None for _ in iter(int, 1) if 0] for _ in range(4)]")
    until(lambda: trainer.read().queued_cores > 2, every=0.5)


def test_a_dead_trainer_has_no_reading(lab):
    assert Processes().read({0: int(lab.train("import os; print(os.getpid())").stdout)}) == {}


def test_without_proc_psutil_gives_what_it_can(trainer, monkeypatch):
    monkeypatch.setattr(usage, "HAS_PROC", False)
    monkeypatch.setattr(usage, "_LISTS_CHILDREN", False)
    monkeypatch.setattr(usage, "read", lambda path: b"")
    trainer.do("in_child(lambda: None)")
    reading = trainer.read()
    assert (reading.workers, reading.threads, reading.memory_bytes > MIB) == (1, 1, True)
    assert all(map(math.isnan, (reading.queued_cores, reading.storage_cores, reading.read_bytes_per_second)))


def test_a_costly_reading_is_put_off_until_it_is_paid_for(monkeypatch):
    clocks = {"monotonic": 100.0, "thread_time": 0.0}
    for name in clocks:
        monkeypatch.setattr(time, name, lambda name=name: clocks[name])
    budget, taken = Budget(0.001, max_gap_seconds=60), 0
    for _ in range(1000):
        clocks["monotonic"] += 1
        if budget.allows:
            with budget.spending():
                clocks["thread_time"] += 0.01
                taken += 1
    assert taken == pytest.approx(100, abs=2)
