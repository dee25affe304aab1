"""The calls below a line: in the report, in `input-bound`, and within the limits on what is stored."""

import pytest

from tests.support.streams import FakeHost
from watchtrain.collector import site_numbers
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.observations import Loader
from watchtrain.records.stacks import OTHER_LINES, Call, Frame, Site
from watchtrain.report.verdict import report_json, report_lines
from watchtrain.rules import input_pipeline

LINE = Frame("/src/train.py", 4, "<module>", True, "model.train()")
IN_LIBRARY = Frame("/site-packages/vision/folder.py", 9, "load", False)


def site(path, frame=LINE, fetching=False, worker=False, transform=""):
    calls = tuple(Call(name, "PIL" if name.startswith("Image") else "vision") for name in path.split())
    call = calls[0].name if calls else ""
    return Site(frame, call, "" if worker else tables.TRAINING, fetching, worker, "", calls, transform)


def sampled(seconds):
    host = FakeHost()
    host.steps(100, loss=1.0)
    for one, time in seconds.items():
        host.sample(one, time)
    return host.run


def rows(run):
    lines = list(report_lines(run, []))
    return [line.strip() for line in lines[lines.index("Lines, by share of the trainer's time:") + 1 :]]


def test_the_report_shows_where_a_librarys_loop_branches():
    run = sampled(
        {
            site("Model.train Trainer.run Trainer.step Tensor.backward"): 5.0,
            site("Model.train Trainer.run Trainer.step Net.forward Conv2d.forward"): 3.0,
            site("Model.train Trainer.run Trainer.save"): 1.9,
            site("Model.train Trainer.run Bar.update"): 0.1,
        }
    )
    assert rows(run) == [
        "100%  train.py:4  model.train()  Model.train",
        "100%    Trainer.run",
        "80%      Trainer.step",
        "50%        Tensor.backward",
        "30%        Net.forward",
        "30%          Conv2d.forward",
        "19%      Trainer.save",
    ]
    (line,) = report_json(run, [])["profile"]
    (loop,) = line["calls"]
    assert (line["where"], loop["via"], loop["calls"][0]["share"]) == (
        LINE.place,
        ("Model.train",),
        pytest.approx(0.8),
    )


def test_a_line_with_one_call_takes_one_row():
    assert len(rows(sampled({site("Tensor.backward"): 1.0}))) == 1


def test_without_a_line_of_the_users_the_tree_starts_at_the_outermost_call():
    other = IN_LIBRARY._replace(line=20)
    run = sampled({site("cli.main Net.forward", IN_LIBRARY): 3.0, site("cli.main Adam.step", other): 1.0})
    assert rows(run) == ["100%  cli.main", "75%    Net.forward", "25%    Adam.step"]


def test_rules_see_one_site_for_a_line_and_old_rows_keep_their_seconds():
    host = FakeHost(run=Run(keep=8))
    for number in range(200):
        host.steps(1)
        host.sample(site(f"Model.train lib.f{number % 50}"), 1.0)
    profile = host.run.lead.profile
    assert profile.seconds() == {site("Model.train").line: 200.0}
    assert sum(profile.seconds(paths=True).values()) == 200.0


def test_beyond_the_limits_time_falls_back_to_a_shorter_path_and_then_to_its_line(monkeypatch):
    for name, limit in {"_MAX_WITH_WHOLE_PATH": 1, "_MAX_WITH_SHORT_PATH": 2, "_MAX_SITES": 3}.items():
        monkeypatch.setattr(site_numbers, name, limit)
    paths = [site("a b c d e"), site("a b c d f"), site("a b c d g"), site("a x"), site("a y")]
    new, seconds = site_numbers.SiteNumbers().numbered(
        dict.fromkeys([*paths, site("a", LINE._replace(line=5))], 1.0)
    )
    assert [(one.site.frame, len(one.site.path), seconds[one.subject]) for one in new] == [
        (LINE, 5, 1.0),
        (LINE, 4, 2.0),
        (LINE, 0, 2.0),
        (OTHER_LINES, 0, 1.0),
    ]


@pytest.mark.parametrize("worker", [False, True])
@pytest.mark.parametrize(
    ("path", "transform", "words"),
    [
        ("Compose.__call__ Blur.forward vision.blur", "Blur", "75% of it in Blur"),
        ("vision.load Image.convert ImageFile.load", "", "75% of it decoding images in Image.convert"),
        ("Resize.forward Image.resize ImageFile.load", "Resize", "75% of it decoding images in Image.resize"),
        ("vision.load_audio", "", "75% of it in vision.load_audio"),
    ],
)
def test_input_bound_names_the_slow_stage_at_a_line_of_the_users(worker, path, transform, words):
    host = FakeHost(rules=input_pipeline.RULES)
    host.add(Loader(0, "training", "training", 1000, 32, int(worker), False, False, None, "Folder"))
    start = "Folder.__getitem__" if worker else "DataLoader.__next__ Folder.__getitem__"
    where = {"frame": IN_LIBRARY, "worker": True} if worker else {"fetching": True}
    for _ in range(12):
        host.steps(10, wait=0.08)
        host.sample(site(f"{start} {path}", transform=transform, **where), 0.6)
        host.sample(site(f"{start} Flip.forward", transform="Flip", **where), 0.2)
        if worker:
            host.sample(site("DataLoader.__next__ Queue.get", fetching=True), 0.8)
        host.judge()
    found = host.firing["input-bound"]
    assert words in found.message and found.where == LINE
    assert "Loading also spends 25% in Flip." in found.evidence
