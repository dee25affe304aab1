import os
import subprocess
import sys

import pytest

from tests.support.processes import until
from watchtrain.common import paths
from watchtrain.runs.catalog import local_runs
from watchtrain.runs.summary import announcements

NOBODY = 65534
WAITING = "import os, watchtrain\nos.umask(0)\nwatchtrain.start().step(1.0)\ninput()"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


def test_folders_files_and_sockets_are_the_owners_alone(lab):
    lab.start(WAITING)
    (socket,) = until(lambda: announcements(str(lab.runs)))
    until(lambda: list(lab.runs.glob("*/*.json")))
    made = [lab.runs, *lab.runs.rglob("*[!w]"), socket, f"{socket}.json", os.path.dirname(socket)]
    assert [path for path in made if os.stat(path).st_mode & 0o077] == []


@as_root
def test_another_user_cannot_reach_the_socket(lab):
    lab.start(WAITING)
    (socket,) = until(lambda: announcements(str(lab.runs)))
    attempt = f"import os, socket; os.setuid({NOBODY}); socket.socket(socket.AF_UNIX).connect({socket!r})"
    assert (
        "PermissionError"
        in subprocess.run([sys.executable, "-c", attempt], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("plant", ["link", pytest.param("folder", marks=as_root)])
def test_a_planted_socket_folder_is_passed_over(tmp_path, monkeypatch, plant):
    planted, spare = tmp_path / "planted", tmp_path / "spare"
    monkeypatch.setattr(paths, "socket_folders", lambda: [str(planted), str(spare)])
    if plant == "link":
        planted.symlink_to(tmp_path)
    else:
        planted.mkdir(0o700)
        os.chown(planted, NOBODY, NOBODY)
    assert paths.socket_folder() == str(spare)
    assert not paths.is_private_folder(str(planted))


@as_root
def test_another_users_folder_is_not_listed_as_a_run(lab):
    lab.train("import watchtrain\nwatchtrain.start().finish()")
    (run,) = local_runs()
    os.chown(run.path, NOBODY, NOBODY)
    assert local_runs() == []


def test_secrets_are_not_stored(lab):
    lab.train(
        """
        import watchtrain
        watchtrain.start().step(1.0)
        dict(api_key="SECRET-3")["https://user:SECRET-4@example.org/"]
        """,
        "--token",
        "SECRET-1",
        "--lr=0.25",
        env={"AWS_SECRET_ACCESS_KEY": "SECRET-2", "CUDA_VISIBLE_DEVICES": "5"},
        status=1,
    )
    until(lambda: not lab.collectors())
    assert not any(b"SECRET" in path.read_bytes() for path in lab.runs.rglob("*") if path.is_file())
    trainer = lab.load().lead.trainer
    assert "--lr=0.25" in trainer.command
    assert trainer.settings["CUDA_VISIBLE_DEVICES"] == "5"
