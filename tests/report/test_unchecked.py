import json
import math
import os

import numpy as np
import pytest

from tests.support.streams import FakeHost
from watchtrain.cli.main import main
from watchtrain.model import timing
from watchtrain.records import tables
from watchtrain.records.findings import KINDS
from watchtrain.records.hardware import CudaDevice, Gpu, GpuError
from watchtrain.records.lifecycle import CheckFailed, Dropped, Muted, Notice
from watchtrain.records.observations import Hooked, Objectives
from watchtrain.report.closing import closing_lines
from watchtrain.report.unchecked import unchecked
from watchtrain.report.verdict import report_json, report_lines


def trained(*facts, steps=300, validations=5, loss="loss", wait=0.01, hooks=True, gpu=True):
    host = FakeHost()
    host.add(*facts, *([Hooked(0)] if hooks else []))
    for number in range(5):
        host.steps(steps // 5, wait=wait, **{loss: 1 / (number + 1)})
        if number < validations:
            host.log(val_loss=1 / (number + 1))
    if gpu:
        host.add(Gpu("GPU-1", 0, "A100", in_use=True))
        host.row(tables.GPU, label="GPU-1", utilization=0.9)
    host.end()
    return host.run


def text(run):
    return "\n".join(report_lines(run, []))


def test_a_run_of_which_everything_was_checked_gets_a_plain_verdict():
    run = trained()
    assert "Nothing was found wrong.\n" in text(run)
    assert report_json(run, [])["not_checked"] == []
    assert closing_lines(run)[0].endswith(", with no warning")


@pytest.mark.parametrize(
    ("facts", "options", "brief"),
    [
        ((), {"validations": 0}, "overfitting (no validation loss)"),
        ((), {"validations": 2}, "overfitting (too few validations)"),
        ((), {"loss": "score"}, "learning (no loss)"),
        ((), {"steps": 10}, "learning (too few steps)"),
        ((), {"hooks": False}, "loop mistakes (no hooks)"),
        ((), {"wait": math.nan}, "data loading (not timed)"),
        ((), {"gpu": False}, "GPU (none seen)"),
        ((CudaDevice(0, "GPU-1", 2**30),), {"gpu": False}, "GPU use (no readings)"),
        ((Objectives(0, 2),), {}, "learning (the losses may compete)"),
        ((Muted(("stall",)),), {}, "stall (muted)"),
        ((Notice("rule pauses", "it failed"),), {}, "pauses (the check failed)"),
        ((CheckFailed(0, "memory leaks", "KeyError"),), {}, "memory leaks (the check failed)"),
        ((Dropped(0, "trainer", 7),), {}, "7 steps (dropped)"),
    ],
)
def test_each_gap_is_named_with_its_reason(facts, options, brief):
    run = trained(*facts, **options)
    (gap,) = report_json(run, [])["not_checked"]
    assert f"{gap['what']} ({gap['why']})" == brief
    assert f"{gap['what']}: {gap['why']}" in text(run)
    assert "Nothing was found wrong." not in text(run)
    (line,) = closing_lines(run)
    assert line.endswith(f"with no warning; not checked: {brief}")


def test_many_gaps_are_named_without_their_reasons_in_the_closing_line():
    run = trained(validations=0, wait=math.nan, hooks=False, gpu=False)
    (line,) = closing_lines(run, run.hosts[0])
    assert line.startswith("demo finished at step 300 after ")
    assert line.endswith("with no warning; not checked: overfitting, loop mistakes, data loading, GPU")


def test_a_run_stopped_by_ctrl_c_does_not_close_as_if_all_was_well():
    host = FakeHost()
    host.steps(10, seconds=1, loss=1)
    host.end("killed", signal="SIGINT")
    assert closing_lines(host.run) == ["demo was stopped by Ctrl-C at step 10 after 10 s"]


@pytest.mark.parametrize(("code_time", "is_hooked"), [(None, True), (1.0, False)])
def test_timed_parts_stand_for_the_hooks_only_in_runs_of_the_first_version(code_time, is_hooked):
    host = FakeHost()
    host.add(host.run.lead.trainer._replace(code_time=code_time))
    for part in ("forward", "backward", "optimizer"):
        host.row(tables.COUNTERS, 0, f"{part}_seconds", amount=1.0)
    assert host.run.lead.is_hooked == is_hooked


def test_the_stored_reason_for_missing_gpu_readings_is_given():
    run = trained(CudaDevice(0, "GPU-1", 2**30), GpuError("This user may not read the GPUs"), gpu=False)
    assert "GPU use: no readings. This user may not read the GPUs." in text(run)


def test_an_older_run_shows_its_hooks_by_the_parts_of_its_steps():
    host = FakeHost()
    host.steps(10, loss=1)
    for part in ("forward", "backward", "optimizer"):
        host.row(tables.COUNTERS, 0, f"{part}_seconds", amount=0.1)
    assert "loop mistakes" not in [gap.what for gap in unchecked(host.run)]


def test_where_nothing_was_judged_nothing_is_called_right():
    stepless = FakeHost()
    stepless.end()
    log = FakeHost(origin="CSV")
    log.steps(100, wait=math.nan, mse=np.linspace(1, 0, 100))
    log.end("ended")
    for run in (stepless.run, log.run, trained(Muted(tuple(KINDS)))):
        said = text(run) + closing_lines(run)[0]
        assert "Nothing could be checked." in said
        assert "wrong" not in said
        assert "no warning" not in said


def test_shares_that_were_not_measured_are_unknown():
    plain = trained(hooks=False, wait=math.nan)
    assert set(timing.shares(plain.lead).values()) == {None}
    assert "%" not in text(plain)
    wrapped = trained(hooks=False)
    assert "compute 90% · other 0% · validation unknown · checkpoint unknown" in text(wrapped)
    without_loader = timing.shares(trained(wait=math.nan).lead)
    assert [name for name, share in without_loader.items() if share is None] == ["data_wait", "compute"]


def test_a_log_with_a_clock_and_a_nan_curve_but_no_loss(tmp_path, capsys):
    path = tmp_path / "log.csv"
    rows = [f"{step},{1.6e9 + step},{1 / step if step < 51 else 'nan'}" for step in range(1, 100)]
    path.write_text("\n".join(["step,timestamp,mse", *rows, ""]))
    os.utime(path, (1.6e9, 1.6e9))
    assert main(["report", str(path), "--json", "--fail-on", "non-finite"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["run"]["state"] == "ended"
    assert report["findings"][0]["message"] == "mse became NaN at step 51"
    assert report["metrics"] == {"mse": "NaN"}
    assert set(report["time"].values()) == {None}
    assert main(["tail", str(path)]) == 0
    said = capsys.readouterr().out
    assert "not checked: learning: no loss" in said
    assert "log.csv ended at step 99" in said
