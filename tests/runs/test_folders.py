"""Runs are found wherever a job keeps them, and on mounts that treat owners and groups their own way."""

import json
import os
import stat

import pytest

from tests.support.processes import until
from tests.support.streams import FakeHost
from watchtrain.common import paths
from watchtrain.runs import pointers
from watchtrain.runs.catalog import local_runs

NOBODY = 65534
WAITING = "import watchtrain\nwatchtrain.start('elsewhere').step(1.0)\ninput()"
LOGIN = {"WATCHTRAIN_DIR": None}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


def names(lab, env):
    return [run["name"] for run in json.loads(lab.cli("ls", "--json", env=env).stdout)]


def test_the_login_node_finds_a_job_that_set_its_own_folder(lab):
    job = lab.start(WAITING, env={"SLURM_JOB_ID": "81723", "SLURM_JOB_END_TIME": "9999999999"})
    until(lambda: names(lab, LOGIN) == ["elsewhere"])
    assert "input()" in lab.cli("stack", "81723", env=LOGIN).stdout
    job.communicate("\n")
    assert "finished" in lab.cli("tail", "81723", env=LOGIN).stdout
    assert "elsewhere" in lab.cli("report", "81723", env=LOGIN).stdout

    limited = {"WATCHTRAIN_DIR": str(lab.folder / "other")}
    assert names(lab, limited) == []
    assert "(WATCHTRAIN_DIR)" in lab.cli("rm", "81723", env=limited, status=None).stderr
    lab.cli("rm", "81723", env=LOGIN)
    assert not list(lab.runs.glob("*/*.wt"))


def test_a_folder_that_is_known_by_two_paths_lists_its_runs_once(tmp_path, monkeypatch):
    FakeHost("once").save(tmp_path / "scratch")
    (tmp_path / "link").symlink_to("scratch")
    for name in ("scratch", "link", "gone"):
        pointers.leave_pointer(str(tmp_path / name))
    monkeypatch.delenv("WATCHTRAIN_DIR")
    assert [run.name for run in local_runs()] == ["once"]


def test_pointers_to_folders_that_are_gone_are_pruned_first(tmp_path, monkeypatch):
    monkeypatch.setattr(pointers, "_MAX_POINTERS", 10)
    pointers.leave_pointer(str(tmp_path))
    for number in range(30):
        pointers.leave_pointer(f"{tmp_path}/gone-{number}")
    assert pointers.pointed_folders() == [str(tmp_path)]
    assert len(list(tmp_path.glob(".local/state/watchtrain-pointers/*"))) <= 10


@as_root
def test_a_setgid_folder_keeps_its_group_and_the_run_stays_private(lab):
    project = lab.folder / "project"
    project.mkdir()
    os.chown(project, -1, NOBODY)
    project.chmod(0o2770)
    env = {
        "WATCHTRAIN_DIR": str(project / "me/runs"),
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_END_TIME": "9999999999",
    }
    lab.train(WAITING, stdin="\n", env=env)
    until(lambda: not lab.collectors())
    made = [path.stat() for path in project.glob("me/runs/**/*")]
    assert {(found.st_gid, found.st_mode & 0o077) for found in made} == {(NOBODY, 0)}


def test_making_an_open_folder_private_keeps_its_setgid_bit(tmp_path):
    tmp_path.chmod(0o2775)
    paths.make_private_folder(str(tmp_path))
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o2700


@as_root
def test_a_mount_that_maps_owners_hides_no_run_and_trusts_no_stranger(lab):
    # What root makes belongs to nobody, as under root_squash. The secure bit keeps root's right to read.
    lab.write(
        f"""
        import ctypes
        libc = ctypes.CDLL(None)
        PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP = 28, 4
        libc.prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
        libc.setfsuid({NOBODY})
        """,
        "squash/sitecustomize.py",
    )
    squashed = {"PYTHONPATH": str(lab.folder / "squash")}
    job = squashed | {"WORLD_SIZE": "2", "MASTER_ADDR": "head", "MASTER_PORT": "1"}
    for rank in [lab.start(WAITING, env=job | {"RANK": rank}) for rank in "01"]:
        rank.communicate("\n")
    (folder,) = lab.runs.iterdir()
    if folder.stat().st_uid != NOBODY:
        pytest.skip("this process may not change its file system id")
    run = json.loads(lab.cli("report", "--json", env=squashed | LOGIN).stdout)["run"]
    assert (run["state"], run["ranks"]) == ("finished", 2)
    os.chown(folder, NOBODY - 1, -1)
    assert names(lab, squashed) == []
