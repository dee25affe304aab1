"""Following a log as it grows, its state, and hostile bytes."""

import contextlib
import json
import os
import time
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runs.importers.samples import events, pairs
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.feed import RunError
from watchtrain.runs.follower import Follower
from watchtrain.runs.importers import activity
from watchtrain.runs.importers.feed import LogFeed
from watchtrain.runs.sources import load

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOSSES = [(step, 10.125 - step) for step in range(1, 9)]
ROWS = [{"step": step, "loss": loss} for step, loss in LOSSES]
LOGS = {
    "log.csv": ("step,loss\r\n" + "".join(f"{step},{loss}\r\n" for step, loss in LOSSES)).encode(),
    "log.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
    "trainer_state.json": json.dumps({"max_steps": 9, "log_history": ROWS}, indent=2).encode(),
    "events.out.tfevents.1.host": events([("loss", *point) for point in LOSSES], time.time() + 1e5),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_grows_byte_by_byte_reads_like_a_whole_one(tmp_path, name):
    with open(tmp_path / name, "wb", buffering=0) as file, Follower(LogFeed(file.name)) as follower:
        for byte in LOGS[name]:
            file.write(bytes([byte]))
            follower.refresh()
    assert (pairs(follower.run, "loss"), follower.run.state) == (LOSSES, "running")


def test_a_file_written_anew_with_another_column_repeats_nothing(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("step,loss\n1,3\n2,2\n")
    follower = Follower(LogFeed(str(tmp_path)))
    for text in ("", "loss,step,val_loss\n3,1,\n", "loss,step,val_loss\n3,1,\n2,2,\n,2,5\n1,3,\n"):
        follower.refresh()
        path.write_text(text)
    follower.refresh()
    assert pairs(follower.run, "loss") == [(1, 3), (2, 2), (3, 1)]
    assert pairs(follower.run, "val_loss") == [(2, 5)]


def test_hugging_face_checkpoints_are_followed_to_the_end(tmp_path):
    def save(step):
        (tmp_path / f"checkpoint-{step}").mkdir()
        state = {"global_step": step, "max_steps": 8, "log_history": ROWS[:step]}
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
        follower.refresh() if step > 2 else None

    save(2)
    follower = Follower(LogFeed(str(tmp_path)))
    save(5)
    assert (follower.run.step, follower.run.total_steps, follower.run.state) == (5, 8, "running")
    save(8)
    assert (pairs(follower.run, "loss"), follower.run.state, follower.run.notices) == (LOSSES, "finished", [])


def test_a_silent_log_has_ended_until_it_grows_again(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("step,loss\n1,2\n2,nan\n")
    os.utime(path, (time.time() - 3600,) * 2)
    follower = Follower(LogFeed(str(path)))
    follower.refresh()
    assert follower.run.state == "ended"
    assert "does not say how training ended" in follower.run.notices[0]
    with path.open("a") as file:
        file.write("3,nan\n")
    follower.refresh()
    assert (follower.run.state, follower.run.step, follower.run.notices) == ("running", 3, [])
    assert [(found.finding.kind, found.finding.active) for found in finding_groups(follower.run)] == [
        ("non-finite", True)
    ]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")
def test_a_silent_log_is_live_while_a_writer_has_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(activity, "MIN_SILENCE_SECONDS", 0)
    with open(tmp_path / "log.csv", "wb", buffering=0) as file:
        file.write(LOGS["log.csv"])
        assert load(file.name).state == "running"
    with open(file.name):
        assert load(file.name).state == "ended"


def test_a_named_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "log.csv")
    with pytest.raises(RunError, match="not a regular file"):
        load(str(tmp_path / "log.csv"))


def test_the_real_commands_take_a_log(lab):
    path = lab.folder / "log.csv"
    path.write_bytes(LOGS["log.csv"])
    os.utime(path, (1e9, 1e9))
    assert lab.report(path)["run"]["steps"] == 8
    assert lab.cli("export", path).stdout.splitlines()[-1] == "8,,,,2.125"
    assert " ended at step" in lab.cli("tail", path).stdout


PIECES = st.sampled_from(
    [
        *(
            b"\n",
            b",",
            b";",
            b'"',
            b"{",
            b"}",
            b"[",
            b"-",
            b"nan",
            b"1e308",
            b"9" * 400,
            b"\xff",
            b"\0",
            b".",
        ),
        *(b"step", b"epoch", b"time", b"value", b"split", b'"time":1e9,', b'"data_time":1,', b'"a":{"b":1},'),
    ]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES | st.binary(max_size=4)), max_size=6)


@settings(max_examples=300)
@given(st.sampled_from(sorted(LOGS)), EDITS)
def test_mangled_logs_are_read_or_refused_within_bounded_memory(tmp_path, name, edits):
    data = bytearray(LOGS[name])
    for share, removed, inserted in edits:
        at = int(share * len(data))
        data[at : at + removed] = inserted
    (tmp_path / name).write_bytes(data)
    tracemalloc.start()
    try:
        with contextlib.suppress(RunError):
            load(str(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


CELLS = st.sampled_from(
    ["", "0", "1", "2", "7", "-3", "0.5", "nan", "inf", "1e308", "1700000000", "val", "1e15"]
)
NAMES = [
    "step",
    "epoch",
    "timestamp",
    "time",
    "data_time",
    "val_loss",
    "split",
    "lr",
    "step_seconds",
    "_runtime",
]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(NAMES), max_size=4),
    st.lists(st.lists(CELLS, min_size=5, max_size=5), max_size=9),
)
def test_any_table_gives_rising_times_and_known_steps(tmp_path, header, rows):
    with open(tmp_path / "log.csv", "w", buffering=1) as file, Follower(LogFeed(file.name)) as follower:
        for number, row in enumerate([["loss", *header], *rows]):
            print(*row[: len(header) + 1], sep=",", file=file)
            if number % 3 == 0 or number == len(rows):
                follower.refresh()
    for name in follower.run.metrics:
        steps, curve = follower.run.lead.history.steps, follower.run.curve(name)
        assert (steps["step"][steps.time.searchsorted(curve.times)] == curve.steps).all()
