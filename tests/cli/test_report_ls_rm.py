import json

import pytest

from tests.support.processes import until
from tests.support.streams import START, FakeHost
from watchtrain.cli.main import main
from watchtrain.records import framing
from watchtrain.records.findings import Finding
from watchtrain.records.stacks import Frame


@pytest.fixture
def command(capsys):
    def call(*words, status=0):
        assert main(words) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return call


def saved(runs_folder, name="demo", *findings, **opening):
    host = FakeHost(name, total_steps=400, **opening)
    host.steps(100, wait=0.06, loss=0.5)
    host.add(*findings)
    host.end()
    return host.save(runs_folder)


STARVED = Finding(
    "input-bound", "warning", "waits", "try", Frame("/src/train.py", 31, "f", True), step=40, time=START
)


def test_the_json_report_has_the_promised_shape(runs_folder, command):
    saved(runs_folder, "resnet50", STARVED)
    report = json.loads(command("report", "--json"))
    promised = {"id": "fake01", "name": "resnet50", "state": "finished", "steps": 100, "dropped": 0}
    assert promised.items() <= report["run"].items()
    assert list(report["time"]) == ["data_wait", "compute", "validation", "checkpoint", "other"]
    assert list(report["time"].values()) == pytest.approx([0.6, 0.4, None, None, 0], abs=1e-4)
    (finding,) = report["findings"]
    assert {
        "kind": "input-bound",
        "active": True,
        "step": 40,
        "where": "/src/train.py:31",
    }.items() <= finding.items()


@pytest.mark.parametrize(
    ("kinds", "status"), [("stall,input-bound", 1), ("stall", 0), ("warning", 1), ("critical", 0)]
)
def test_fail_on_sets_the_exit_status(runs_folder, command, kinds, status):
    saved(runs_folder, "demo", STARVED)
    assert "WARNING input-bound" in command("report", "--fail-on", kinds, status=status)


def test_an_unknown_kind_is_refused_by_name(capsys):
    with pytest.raises(SystemExit):
        main(["report", "--fail-on", "stal"])
    assert "'stal'" in capsys.readouterr().err


def test_a_run_is_found_by_name_id_job_or_path_and_the_newest_by_default(runs_folder, command):
    old = saved(runs_folder, "old", run_id="aa11", job="81723_4")
    saved(runs_folder, "new", run_id="aa22", time=START + 50)
    for reference in ("old", "aa11", "aa1", "81723_4", "81723", str(old), str(next(old.glob("*.wt")))):
        assert command("report", reference).startswith("old:")
    assert command("report").startswith("new:")
    assert "2 runs" in command("report", "aa", status=2)
    assert "'nothing'" in command("report", "nothing", status=2)


def test_users_text_cannot_drive_the_terminal(runs_folder, command):
    saved(runs_folder, "\x1b[2J\x07name", STARVED._replace(message="\x1b]0;title\x07"))
    assert not {"\x1b", "\x07"} & set(command("report") + command("ls"))


def test_a_newer_format_gets_a_clear_message_and_hides_no_other_run(runs_folder, command):
    saved(runs_folder)
    (runs_folder / "future").mkdir()
    (runs_folder / "future" / "0000-00000-0.wt").write_bytes(framing.preamble(2))
    assert "upgrade watchtrain" in command("report", "future", status=2)
    assert {run["id"] for run in json.loads(command("ls", "--json"))} == {"fake01", "future"}


def test_rm_deletes_only_what_is_named_and_has_ended(lab, runs_folder, command):
    folders = [saved(runs_folder, name, run_id=f"id{n}") for n, name in enumerate(["twin", "twin", "single"])]
    lab.start("import watchtrain\nwatchtrain.start('live')\ninput()")
    until(lambda: "live" in command("ls"))
    assert "still running" in command("rm", "single", "live", status=2)
    assert "name them by id" in command("rm", "twin", status=2)
    assert "not one of the runs" in command("rm", str(lab.folder), status=2)
    assert all(folder.exists() for folder in folders)
    command("rm", "single", "id0")
    assert [folder.exists() for folder in folders] == [False, True, False]
