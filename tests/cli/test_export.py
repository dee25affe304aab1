import csv
import io
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.streams import START, FakeHost
from watchtrain.cli.main import main
from watchtrain.report import export

FIXED = ["step", "time", "step_seconds", "wait_seconds", "loss"]


@pytest.fixture
def exported(runs_folder, capsys):
    """Rows as dicts of the cells that hold something, from both formats, which must agree."""

    def read(host, *options):
        folder = str(host.save(runs_folder))
        assert main(["export", folder, *options]) == 0
        table = list(csv.DictReader(io.StringIO(capsys.readouterr().out), strict=True))
        assert main(["export", folder, "--format", "jsonl", *options]) == 0
        lines = [
            json.loads(line, parse_constant=pytest.fail) for line in capsys.readouterr().out.splitlines()
        ]
        rows = [{name: float(cell) for name, cell in row.items() if cell != ""} for row in table]
        others = [{name: float(cell) for name, cell in row.items() if cell is not None} for row in lines]
        assert repr([list(row.values()) for row in rows]) == repr([list(row.values()) for row in others])
        return rows

    return read


def test_the_real_command_prints_the_fixed_columns_then_the_metrics_by_name(lab):
    host = FakeHost()
    host.steps(2, seconds=0.5, wait=0.1, zeta=[1, 2], loss=[0.1, 1 / 3])
    host.log(alpha=1e-300)
    assert lab.cli("export", host.save(lab.runs)).stdout.splitlines() == [
        "step,time,step_seconds,wait_seconds,loss,alpha,zeta",
        "1,1800000000.5,0.5,0.1,0.1,,1.0",
        "2,1800000001.0,0.5,0.1,0.3333333333333333,1e-300,2.0",
    ]


def test_a_run_without_steps_gives_a_header_alone(runs_folder, capsys):
    main(["export", str(FakeHost().save(runs_folder))])
    assert capsys.readouterr().out == ",".join(FIXED) + "\n"


def test_nan_and_infinity_differ_from_missing(exported):
    host = FakeHost()
    host.steps(3, wait=math.nan, loss=[math.nan, math.inf, -math.inf])
    host.steps(1, wait=math.nan)
    rows = exported(host)
    assert [repr(row.get("loss")) for row in rows] == ["nan", "inf", "-inf", "None"]
    assert not any("wait_seconds" in row for row in rows)


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.floats()), min_size=1, max_size=12))
def test_every_value_comes_back_exactly(steps):
    host = FakeHost()
    for values in steps:
        host.steps(1, **values)
    text = b"".join(export.as_json_lines(export.export_columns([host.run.lead])))
    found = [{k: repr(float(v)) for k, v in json.loads(line).items() if len(k) == 1} for line in text.split()]
    assert found == [{name: repr(value) for name, value in values.items()} for values in steps]


def test_many_rows_and_sparse_metrics_keep_their_places(exported):
    host = FakeHost()
    for number in range(40):
        host.steps(500, loss=np.arange(500) + 500 * number)
        host.log({f"layer{number}/norm": number})
    rows = exported(host)
    assert [row["loss"] for row in rows] == list(range(20_000))
    assert {row["step"]: list(row)[5:] for row in rows if len(row) > 5} == {
        500 * (number + 1): [f"layer{number}/norm"] for number in range(40)
    }


def test_names_are_no_formulas_and_no_terminal_commands(exported):
    host = FakeHost()
    host.steps(1, **{"=1+1": 1, " @x": 2, "a;-b": 3, '\x1b[2J,"\n': 4, "'=1+1": 5})
    assert dict(list(exported(host)[0].items())[4:]) == {
        '\\x1b[2J,"\\n': 4,
        "' @x": 2,
        "'=1+1": 5,
        "metric/'=1+1": 1,
        "a;'-b": 3,
    }


def test_a_metric_named_like_a_fixed_column_gets_its_own(exported):
    host = FakeHost()
    host.steps(1, seconds=1)
    host.log({"time": 7, "metric/time": 8, "step_seconds": 9})
    (row,) = exported(host)
    assert (row["time"], row["step_seconds"]) == (START + 1, 1)
    assert (row["metric/metric/time"], row["metric/time"], row["metric/step_seconds"]) == (7, 8, 9)


def test_steps_that_a_resume_did_again_are_all_there(exported):
    host = FakeHost(ranks=(0, 1))
    host.steps(3, loss=[1, 2, 3])
    host.log(rank=1, score=30)
    host.step = 1
    host.steps(2, loss=[4, 5])
    host.log(rank=1, score=50)
    found = [(row["step"], row["loss"], row.get("score")) for row in exported(host)]
    assert found == [(1, 1, None), (2, 2, None), (3, 3, 30), (2, 4, None), (3, 5, 50)]


def test_ranks(exported, runs_folder, capsys):
    host = FakeHost(ranks=(0, 1))
    host.log(rank=1, baseline=9)
    host.steps(2, loss={0: [1, 2], 1: [3, 4]})
    host.ranks = (1,)
    host.steps(1, loss=5, score=6)
    found = [(row["step"], row.get("loss"), row.get("score"), row.get("baseline")) for row in exported(host)]
    assert found == [(0, None, None, 9), (1, 1, None, None), (2, 2, None, None), (3, None, 6, None)]
    assert [row.get("loss") for row in exported(host, "--rank", "1")] == [None, 3, 4, 5]
    assert main(["export", str(host.save(runs_folder)), "--rank", "7"]) == 2
    assert "no rank 7: the run has ranks 0-1" in capsys.readouterr().err


def test_a_log_without_a_clock_has_no_times_and_lends_its_loss(exported):
    host = FakeHost(origin="CSV", timed=False)
    host.steps(1, train_loss=2)
    (row,) = exported(host)
    assert "time" not in row
    assert row["loss"] == row["train_loss"] == 2
