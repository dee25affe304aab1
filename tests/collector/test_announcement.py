import os
from pathlib import Path

from tests.support.processes import until
from watchtrain.collector.announcement import remove_stale_files
from watchtrain.common import paths
from watchtrain.runs import liveness
from watchtrain.runs.catalog import local_runs
from watchtrain.runs.summary import Summary, write_summary


def test_only_old_sockets_whose_processes_are_all_gone_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "_SOCKET_PARENTS", (str(tmp_path),))
    folder, here = Path(paths.socket_folder()), liveness.this_machine()
    alive, dead = (os.getpid(), liveness.start_time(os.getpid())), (os.getpid(), -100.0)
    for name, machine, processes, modified in (
        ("dead", here, (dead,), (0, 0)),
        ("young", here, (dead,), None),
        ("trainer-lives", here, (dead, alive), (0, 0)),
        ("in-a-container", "elsewhere", (dead,), (0, 0)),
    ):
        (folder / name).touch()
        os.utime(folder / name, modified)
        about = {"id": name, "name": name, "state": "running", "started": 0.0, "host": ""}
        write_summary(f"{folder / name}.json", Summary(**about, machine=machine, processes=processes))
    remove_stale_files()
    assert {path.stem for path in folder.iterdir()} == {"young", "trainer-lives", "in-a-container"}
    assert len(list(folder.iterdir())) == 6


def test_a_cancelled_job_that_is_killed_with_its_collector_is_listed_as_it_is_reported(lab):
    trainer = lab.start("import watchtrain\nwatchtrain.start().step(1.0)\ninput()")
    until(lambda: [run.step for run in local_runs()] == [1])
    (collector,) = lab.collectors()
    collector.terminate()
    until(lambda: local_runs()[0].signalled)
    collector.suspend()
    trainer.kill()
    collector.kill()
    until(lambda: local_runs()[0].state == "killed")
    listed = local_runs()[0]
    reported = lab.report()["findings"][0]
    assert (listed.worst_severity, listed.worst_message) == ("warning", reported["message"])
