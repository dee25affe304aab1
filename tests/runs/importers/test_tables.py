"""CSV, JSON Lines and JSON documents."""

import json
import math

import pytest

from tests.runs.importers.samples import pairs
from watchtrain.model import timing
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.feed import RunError
from watchtrain.runs.importers.entries import Remarks, Unreadable
from watchtrain.runs.importers.json_logs import DocumentParser

CLEAN = "step,loss,val_loss\n500,2.5,\n1000,1.125,1.5\n1500,0.75,\n"
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "step  loss val_loss\n 500  2.5 -\n1000 1.125 1.5\n1500 0.75 -\n",
    "padded": CLEAN.replace(",", ",      "),
    "european": "sep=;\nstep;loss;val_loss\n500;2,5;\n1.000;1,125;1,5\n1.500;0,75;\n",
    "thousands": 'step,loss,val_loss\n500,2.5,\n"1,000",1.125,1.5\n"1,500",0.75,\n',
    "title": "Training loss by step,,\n# seed 1\n\n" + CLEAN.replace("\n1000", "\n,,\n\n1000"),
    "units and total": CLEAN.replace("\n500", "\n,nats,nats\n500") + "Total,4.375,1.5\n",
    "savetxt": "# made by hand\n# " + CLEAN,
    "errors first": "x,step,loss,val_loss\n#DIV/0!,500,2.5,\n#N/A,1000,1.125,1.5\n# a\n###,1500,0.75,\n",
    "no last line end": CLEAN[:-1],
    "half a last line": CLEAN + "2000,0.",
    "short rows": CLEAN.replace(",\n", "\n"),
    "index": ",step,loss,val_loss\n0,500,2.5,N/A\n1,1000,1.125,1.5\n2,1500,0.75,None\n",
    "tensors": CLEAN.replace("2.5", "\"tensor(2.5, device='cuda:0')\""),
    "text": 'step,note,loss,val_loss\n500,"a,\nb",2.5,\n1000,c,1.125,1.5\n1500,d,0.75,\n',
    "a row for each": "val_loss,loss,step\n,2.5,500\n,1.125,1000\n1.5,,1000\n,0.75,1500\n",
    "new header": "step,loss\n500,2.5\nstep,val_loss,loss\n1000,1.5,1.125\n1500,,0.75\n",
    "by split": "Step,Phase,loss\n500,train,2.5\n1000,train,1.125\n1000,val,1.5\n1500,train,0.75\n",
    "by tag": "step,tag,value\n500,loss,2.5\n1000,loss,1.125\n1500,loss,0.75\n1000,val_loss,1.5\n",
    "json lines": '\ufeff{"step": 500, "loss": 2.5, "val_loss": null}\n\n{"step": 1000, "loss": "1.125"}\n'
    '{"val_loss": 1.5}\n{"step": 1500, "loss": 0.75, "sizes": [1, 2]}\n{"step": 2000, "lo',
    "json list": '[{"step": 500, "loss": 2.5}, {"step": 1000, "loss": 1.125, "val_loss": 1.5},\n'
    '{"step": 1500, "loss": 0.75}]',
    "json columns": '{"step": [500, 1000, 1500], "loss": [2.5, 1.125, 0.75], "val_loss": [null, 1.5, null]}',
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_reads_the_same_however_it_was_saved(opened, form):
    run = opened(SAME[form])
    assert pairs(run, "loss") == [(500, 2.5), (1000, 1.125), (1500, 0.75)]
    assert pairs(run, "val_loss") == [(1000, 1.5)]
    assert (sorted(run.metrics), len(run.lead.history.steps)) == (["loss", "val_loss"], 3)
    assert (run.state, run.opening.timed, finding_groups(run)) == ("ended", False, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("name,age\nAda,36\n", "no training log"),
        ("1,2.5\n2,1.5\n", "header"),
        ("step;loss\n", "a header, but no values"),
        ("The loss fell at each step.\n" * 99, "no training log"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "no training log"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
        ('{"model_type": "gpt2",\n"n_layer": 12}', "no training log"),
        ('{"log_history": [\n{"loss": 1', "not valid JSON"),
        ('step,loss\n1,"1,234"\n', "'1,234' under 'loss'"),
        ("step,loss\n" + "1" * 2**21, "line over the limit"),
        ("[" * 100_000, "nested deeper"),
        ('{"loss":1,' + '"a":{' * 20 + "}" * 21, "nested deeper"),
        (json.dumps({"step": 1} | {f"m{n}": 1 for n in range(4097)}), "4,096 metrics"),
        (f"step,{'x' * 201}\n1,2\n", "200 characters"),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_gets_a_message_that_names_the_cause(opened, content, cause):
    with pytest.raises(RunError, match=cause):
        opened(content)


def test_what_is_skipped_is_named(opened):
    run = opened("step,loss\n1,2\n2,#DIV/0!\n3,1\n4,0.5,7,8\n")
    assert pairs(run, "loss") == [(1, 2), (3, 1)]
    assert any("'4,0.5,7,8'" in notice and "1 more" in notice for notice in run.notices)


@pytest.mark.parametrize("content", ["step,loss\n1,2\n2,nan\n", '{"step":1,"loss":2}\n{"step":2,"loss":NaN}'])
def test_nan_is_kept_and_found(opened, content):
    run = opened(content)
    assert math.isnan(run.curve("loss").values[1])
    assert [(found.finding.kind, found.finding.step) for found in finding_groups(run)] == [("non-finite", 2)]


def test_a_restart_keeps_both_passes_and_the_lineage_only_the_last(opened):
    run = opened("step,loss\n1,9\n2,8\n3,7\nstep,loss\n2,6\n3,5\n")
    assert len(pairs(run, "loss")) == 5
    assert pairs(run, "loss", lineage=True) == [(1, 9), (2, 6), (3, 5)]


@pytest.mark.parametrize(
    "content",
    [
        "loss\n9\n8\n7\n6\n",
        "epoch,loss\n0,9\n0,8\n1,7\n1,6\n",
        "epoch,loss\n0.5,9\n1,8\n1.5,7\n2,6\n",
        "epoch,step,loss\n0,1,9\n0,2,8\n1,1,7\n1,2,6\n",
    ],
)
def test_no_value_is_lost_to_numbers_that_are_missing_or_repeat(opened, content):
    assert pairs(opened(content), "loss") == [(1, 9), (2, 8), (3, 7), (4, 6)]


@pytest.mark.parametrize(
    "times", [("1700000000", "1700000020"), ("2023-11-14T22:13:20Z", "2023-11-14T22:13:40Z")]
)
def test_a_clock_gives_times_and_the_time_of_a_step(opened, times):
    run = opened(f"Wall time,Step,Value\n{times[0]},10,2\n{times[1]},20,1\n", "loss.csv")
    assert run.curve("loss").times.tolist() == [1.7e9, 1.7e9 + 20]
    assert timing.pace(run.lead).step_seconds == 2


def test_a_counter_of_batches_is_no_series_of_restarts(opened):
    run = opened("iter,loss\n" + "0,2\n1,1\n2,1\n" * 20)
    assert (run.step, run.lead.history.resumes) == (60, [])
    assert "Steps count the values of loss" in run.notices[0]


def test_ultralytics_epochs_take_the_time_between_rows(opened):
    run = opened("epoch,time,train/box_loss,lr/pg0\n1,30,2,0.1\n2,55,1,0.1\n3,80,0.5,0.1\n")
    assert (run.step, timing.pace(run.lead).step_seconds) == (3, 25)


def test_detectron2_times_show_an_input_bound_run(opened):
    rows = [
        {"iteration": 19 + 20 * n, "time": 0.5, "data_time": 0.3, "total_loss": 9 / (n + 1)}
        for n in range(30)
    ]
    run = opened("\n".join(map(json.dumps, rows)), "metrics.json")
    assert [found.finding.kind for found in finding_groups(run)] == ["input-bound"]
    assert timing.shares(run.lead)["data_wait"] == pytest.approx(0.6)


def test_nested_objects_give_names_with_slashes(opened):
    run = opened('{"step": 1, "train": {"loss": 2}}\n{"step": 2, "train": {"loss": 1}, "val": {"loss": 3}}\n')
    assert (pairs(run, "train/loss"), pairs(run, "val/loss")) == ([(1, 2), (2, 1)], [(2, 3)])


def long_state(note):
    history = [{"step": step, "loss": 1 / step, "note": note} for step in range(1, 12_001)]
    return json.dumps({"log_history": history, "max_steps": 20_000, "more": [{"a": 1}, {"b": 2}]})


def test_a_long_document_is_read_in_pieces_and_only_when_it_is_whole():
    data, remarks = long_state("." * 180).encode(), Remarks()
    for cut, steps in ((len(data) - 9, []), (len(data), list(range(1, 12_001)))):
        parser = DocumentParser(remarks, "state")
        for start in range(0, cut, 300_000):
            assert not len(parser.feed(data[start : min(start + 300_000, cut)]).steps)
        assert parser.pause().steps.tolist() == steps
    assert remarks.total_steps == 20_000


def test_a_large_document_of_another_kind_is_refused_before_it_is_decoded():
    parser = DocumentParser(Remarks(), "other")
    parser.feed(b"[" + b"[]," * 11_000_000)
    with pytest.raises(Unreadable, match="values for a JSON document"):
        parser.pause()
