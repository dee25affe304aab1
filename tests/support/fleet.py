"""A large job's folder, written quickly, and in as many small frames as its collectors would use."""

import time
from pathlib import Path

import numpy as np

from watchtrain.records import framing, hardware, tables
from watchtrain.records.lifecycle import Opening, Plan, Trainer
from watchtrain.records.registry import encode
from watchtrain.records.stacks import Frame, Site, SiteNumber
from watchtrain.runs.summary import StreamName, Summary, write_summary

STEPS_A_SECOND = 2
_SITES = [
    Site(Frame("/src/train.py", 10 + line, "main", True, text), "", tables.TRAINING, False, False)
    for line, text in enumerate(("y = model(x)", "loss.backward()", "optimizer.step()"))
]


def _tables(seconds, end, slow):
    """A rank's tables, with their labels and rows."""
    count = seconds * STEPS_A_SECOND
    steps, ticks = np.arange(1, count + 1), end - np.arange(seconds)[::-1]
    wait = 0.3 if slow else 0.001

    def rows(*columns):
        return np.stack(np.broadcast_arrays(*columns), axis=1).astype("<f8")

    step_rows = rows(
        end - (count - steps) / STEPS_A_SECOND, steps, 1 / STEPS_A_SECOND, wait, 1 / np.sqrt(steps)
    )
    heartbeats = rows(ticks, steps[1::STEPS_A_SECOND], ticks - ticks[0], 0.1, 0, 1, 3, 0)
    profile_rows = rows(np.repeat(ticks[::2], 3), np.tile([0, 1, 2], len(ticks[::2])), 2 / 3)
    yield tables.STEPS, "", (*tables.STEP_COLUMNS, "loss"), step_rows
    yield tables.HEARTBEATS, tables.TRAINING, tables.HEARTBEAT_COLUMNS, heartbeats
    yield tables.PROFILE, "", tables.PROFILE_COLUMNS, profile_rows
    yield tables.PROCESSES, "", hardware.PROCESS_COLUMNS[:3], rows(ticks, 1.0, 2.0**30)
    yield tables.COUNTERS, "samples", tables.COUNTER_COLUMNS, rows(ticks, 64.0)


def _body(per_host, seconds, end, slow_local_rank):
    """The same for every host: only the layouts name the ranks."""
    layouts, timed = [], []
    for local in range(per_host):
        for table, label, columns, rows in _tables(seconds, end, local == slow_local_rank):
            channel = framing.FIRST_ROWS_CHANNEL + len(layouts)
            layouts.append(tables.Layout(channel, table, local, label, columns))
            timed += [(row[0], framing.frame(channel, row.tobytes())) for row in rows]
    return layouts, b"".join(frame for _, frame in sorted(timed, key=lambda pair: pair[0]))


def write_fleet(runs, hosts=128, per_host=8, seconds=600, slow_rank=-1):
    """A job that is running now. Returns its folder."""
    folder, end = Path(runs, "fleet"), time.time()
    folder.mkdir(mode=0o700, parents=True)
    usual = _body(per_host, seconds, end, None)
    for node in range(hosts):
        first, stream, host = node * per_host, str(StreamName(0, node, "0")), f"node{node}"
        is_slow = slow_rank // per_host == node
        layouts, body = _body(per_host, seconds, end, slow_rank - first) if is_slow else usual
        records = [Opening("fleet", host, end - seconds, node, job="81723")]
        for rank in range(first, first + per_host):
            records += [Trainer(rank, hosts * per_host, rank, end - seconds), Plan(rank, "fleet", 10**6)]
        records += [SiteNumber(*pair) for pair in enumerate(_SITES)]
        records += [layout._replace(rank=first + layout.rank) for layout in layouts]
        (folder / f"{stream}.wt").write_bytes(framing.preamble() + b"".join(map(encode, records)) + body)
        summary = Summary(
            id="fleet",
            name="fleet",
            state="running",
            started=end - seconds,
            host=host,
            job="81723",
            stream=stream,
        )
        write_summary(str(folder / f"{stream}.json"), summary)
    return folder
