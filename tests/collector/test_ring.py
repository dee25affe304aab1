"""What a trainer has written is stored, however and whenever it dies."""

import os
import signal
import sys
import threading

import pytest

from tests.support.processes import until
from watchtrain.collector.ring_reader import RingReader
from watchtrain.common import ring
from watchtrain.records import tables
from watchtrain.records.decoder import Decoder
from watchtrain.records.lifecycle import Plan
from watchtrain.records.rows import Rows
from watchtrain.trainer import faults
from watchtrain.trainer.transport.outbox import Outbox

DEATHS = {
    "kill": "os.kill(os.getpid(), signal.SIGKILL)",
    "term": "os.kill(os.getpid(), signal.SIGTERM)",
    "segv": "ctypes.string_at(0)",
    "exit": "os._exit(3)",
}
SCRIPT = """
import ctypes, os, signal, watchtrain
from watchtrain.trainer import session
watch = watchtrain.start()
input()
for step in range(1, {steps} + 1):
    watch.step(float(step))
    watch.log(double=2.0 * step)
session.current().plan("renamed at the last moment")
"""


def assert_all_stored(lab, steps):
    until(lambda: not lab.collectors())
    run = lab.load()
    assert (run.name, run.dropped) == ("renamed at the last moment", 0)
    assert run.curve("loss").values.tolist() == list(range(1, steps + 1))
    assert run.curve("double").values.tolist() == list(range(2, 2 * steps + 1, 2))


@pytest.mark.parametrize("death", DEATHS)
def test_all_is_stored_of_a_trainer_that_dies_as_the_collector_starts(lab, death):
    lab.train(SCRIPT.format(steps=1000) + DEATHS[death], stdin="\n", status=None)
    assert_all_stored(lab, 1000)


def test_all_is_stored_of_a_trainer_that_dies_while_the_collector_is_frozen(lab):
    trainer = lab.start(SCRIPT.format(steps=50_000) + DEATHS["kill"])
    until(lambda: list(lab.runs.glob("*/*.json")))
    (collector,) = lab.collectors()
    collector.suspend()
    trainer.stdin.write("\n"), trainer.stdin.flush()
    assert trainer.wait() == -signal.SIGKILL
    collector.resume()
    assert_all_stored(lab, 50_000)


def test_a_forked_child_cannot_overwrite_its_parents_steps(lab):
    lab.train("""
        import os, watchtrain
        from watchtrain.trainer import session
        watch = watchtrain.start()
        outbox = session.current().outbox
        reading, writing = os.pipe()
        if not os.fork():
            os.read(reading, 1)
            for _ in range(100):
                watch.step(-1.0)
                outbox.row("tallies", "samples", ("time", "amount"), (1.0, 1.0))
            os._exit(0)
        for step in range(1, 51):
            watch.step(float(step))
        os.write(writing, b"x")
        assert os.wait()[1] == 0
    """)
    assert lab.load().curve("loss").values.tolist() == list(range(1, 51))


@pytest.fixture
def outbox(monkeypatch):
    monkeypatch.setattr(ring, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(faults, "_said", set())
    outbox = Outbox(0)
    yield outbox
    outbox.ring.close()


class Reader:
    def __init__(self, outbox):
        self.ring, self.reader, self.decoder = outbox.ring, RingReader(outbox.ring.descriptor), Decoder()
        self.steps, self.records = [], []

    def catch_up(self):
        self.reader.end = max(self.reader.end, self.ring.position)
        while self.reader.has_unread:
            for item in self.decoder.feed(self.reader.read()):
                if isinstance(item, Rows):
                    self.steps += item.data[1].tolist()
                else:
                    self.records.append(item)
        self.ring.release(self.reader.position)


def add_steps(outbox, numbers, columns=tables.STEP_COLUMNS):
    for number in numbers:
        outbox.row(tables.STEPS, "", columns, [1.0, number, 0.0, 0.0, 0.0][: len(columns)])


def test_threads_that_write_at_once_lose_nothing(outbox):
    reader, interval = Reader(outbox), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for start in range(0, 120_000, 20_000):  # twice around the ring
            parts = [range(start + offset, start + 20_000, 4) for offset in range(4)]
            threads = [threading.Thread(target=add_steps, args=(outbox, part)) for part in parts]
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                reader.catch_up()
    finally:
        sys.setswitchinterval(interval)
    reader.catch_up()
    assert sorted(reader.steps) == list(range(120_000))
    assert os.fstat(outbox.ring.descriptor).st_blocks * 512 <= 4 * ring.BLOCK_BYTES


def test_a_full_ring_counts_dropped_steps_and_then_states_the_facts_again(outbox):
    reader, wider = Reader(outbox), (*tables.STEP_COLUMNS, "loss")
    add_steps(outbox, range(60_000))
    add_steps(outbox, [60_000], wider)
    outbox.post(Plan(0, "posted while full"))
    reader.catch_up()
    add_steps(outbox, [60_001], wider)
    reader.catch_up()
    assert reader.reader.dropped_steps > 0
    assert reader.reader.dropped_steps + len(reader.steps) == 60_002
    assert (reader.steps[-1], reader.records) == (60_001, [Plan(0, "posted while full")])


@pytest.mark.parametrize("missing", [slice(0, 16), slice(24, 40)])
def test_a_half_written_row_is_left_out(outbox, missing):
    add_steps(outbox, [1, 2])
    row = outbox.row_format(tables.STEPS, "", tables.STEP_COLUMNS)
    torn = bytearray(row.struct.pack(1.0, 3, 0.0, 0.0, row.mark))
    torn[missing] = bytes(16)
    outbox.append(bytes(torn))
    reader = Reader(outbox)
    reader.reader.note_writer_gone()
    reader.catch_up()
    assert reader.steps == [1, 2]


def test_a_file_that_has_taken_the_rings_descriptor_is_left_alone(outbox, tmp_path):
    with open(tmp_path / "theirs", "w+b") as theirs:
        os.dup2(theirs.fileno(), outbox.ring.descriptor)
        add_steps(outbox, range(5000))
    assert (tmp_path / "theirs").read_bytes() == b""
