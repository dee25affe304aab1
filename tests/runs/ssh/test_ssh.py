"""HOST:RUN, against a real sshd."""

import fcntl
import json
import os
import shutil
import sys
import termios
import threading

import numpy as np
import psutil
import pytest

from tests.support import sshd
from tests.support.processes import WATCHTRAIN, until
from tests.support.streams import FakeHost
from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.follower import Follower
from watchtrain.runs.pointers import leave_pointer
from watchtrain.runs.ssh import client
from watchtrain.runs.ssh.client import RemoteFeed, remote_runs

pytestmark = pytest.mark.skipif(bool(sshd.MISSING), reason=str(sshd.MISSING))

LOOP = """
    import os, time, watchtrain
    watch = watchtrain.start("far away")
    print("to the log", flush=True)
    while not os.path.exists("done"):
        time.sleep(0.005)
        watch.step(1.0)
"""


@pytest.fixture
def far(lab, monkeypatch):
    """Only jobs know of the far end's runs folder, `lab.runs`, and of its Python."""
    server = sshd.Sshd(lab.folder)
    lab.env |= {"HOME": str(server.home)}
    server.laptop = {"PATH": server.path, "WATCHTRAIN_DIR": str(lab.folder / "laptop")}
    monkeypatch.setenv("PATH", server.path)
    monkeypatch.setenv("HOME", str(server.home))
    monkeypatch.setattr(client, "_links", {})
    yield server
    server.close()


@pytest.fixture
def saved(lab, far):
    leave_pointer(str(lab.runs))
    host = FakeHost("saved", job="81723")
    host.steps(50, loss=0.5)
    host.save(lab.runs)
    return host


def catch_up(follower, condition):
    until(lambda: follower.refresh() and condition(), every=0.02)


def test_every_command_reaches_a_job_whose_python_and_folder_the_login_does_not_know(lab, far):
    far.rc.write_text("echo Welcome; printf 'no newline \\033[1m'; echo quota low >&2")
    with open(lab.folder / "job.out", "w") as output:
        job = lab.start(
            LOOP, stdout=output, env={"SLURM_JOB_ID": "81723", "SLURM_JOB_END_TIME": "9999999999"}
        )
    until(lambda: (lab.report() or {}).get("lines"))

    assert "far away" in lab.cli("ls", "far:", env=far.laptop).stdout
    assert "time.sleep(" in lab.cli("stack", "jumped:81723", env=far.laptop).stdout
    tail = lab.spawn([*WATCHTRAIN, "attach", "far:"], env=far.laptop)
    assert "far away  step" in tail.stdout.readline()
    feed = RemoteFeed("far", "far away")
    assert feed.read_output(str(lab.folder / "job.out")) == "to the log\n"
    with pytest.raises(RunError, match="far: /missing is not a file"):
        feed.read_output("/missing")
    (lab.folder / "done").touch()
    job.wait()
    assert "far away finished at step" in tail.communicate()[0]
    assert json.loads(lab.cli("report", "--json", "far:81723", env=far.laptop).stdout) == lab.report()
    assert lab.cli("export", "far:81723", env=far.laptop).stdout == lab.cli("export").stdout


def test_a_dropped_link_is_shown_and_resumed_with_no_gap_or_repeat(lab, far, saved):
    feed, received = RemoteFeed("far", None), bytearray()

    def caught_up():
        for chunk in feed.read():
            if hasattr(chunk, "data"):
                assert (chunk.stream, chunk.offset) == (saved.stream, len(received))
                received.extend(chunk.data)
        return received == saved.data

    for _ in range(2):
        until(caught_up)
        far.drop_links()
        until(lambda: caught_up() and feed.error)
        assert feed.error == "the link to far dropped; reconnecting"
        FakeHost("newer", run_id="newer", time=saved.now + 99).save(lab.runs)
        saved.steps(30_000, loss=np.arange(30_000))
        saved.save(lab.runs)
    until(caught_up)
    assert feed.error is None


def test_a_link_that_drops_within_the_history_still_gives_all_of_it(lab, far, saved):
    saved.steps(500_000, loss=np.arange(500_000) / 7)
    saved.save(lab.runs)
    feed = RemoteFeed("far", "saved")
    far.drop_links()
    assert b"".join(item.data for item in feed.read() if hasattr(item, "data")) == saved.data


def test_a_link_that_goes_quiet_is_shown_and_replaced(lab, far, saved, monkeypatch):
    follower = Follower(RemoteFeed("far", "saved"))
    follower.refresh()
    for process in far.sessions():
        if process.name().startswith("sshd"):
            process.suspend()
    monkeypatch.setattr(client, "_QUIET_SECONDS", 0.2)
    catch_up(follower, lambda: "no answer from far" in (follower.feed.error or ""))
    saved.steps(5, loss=0.5)
    saved.save(lab.runs)
    with monkeypatch.context() as patch:
        patch.setattr(client, "_DEAD_SECONDS", 0.2)
        catch_up(follower, lambda: "reconnecting" in follower.feed.error)
    catch_up(follower, lambda: follower.run.step == 55)


def test_another_tools_log_is_served_and_resumed(lab, far, saved):
    log = far.home / "metrics.csv"
    log.write_text("step,loss\n1,3\n2,2\n")
    follower = Follower(RemoteFeed("far", "~/metrics.csv"))
    catch_up(follower, lambda: follower.run.step == 2)
    far.drop_links()
    with log.open("a") as file:
        file.write("3,1\n")
    catch_up(follower, lambda: follower.run.step == 3)
    assert follower.run.curve("loss").values.tolist() == [3, 2, 1]


def test_one_login_serves_all_and_names_stay_text_and_no_port_is_opened(lab, far, saved):
    for _ in range(3):
        assert [run.name for run in remote_runs("fussy")] == ["saved"]
    name = f"$(touch {lab.folder.name}); `id` ' \" -oX\n"
    with pytest.raises(NoRunYet, match="touch"):
        RemoteFeed("fussy", name)
    assert far.commands.read_text() == "sh\n"
    mine = [child for child in psutil.Process().children() if child.name() == "ssh"]
    assert mine
    assert not [link for ssh in mine for link in ssh.net_connections() if link.status == "LISTEN"]


@pytest.mark.parametrize("host", ["-oProxyCommand=id", "a;id", "$(id)", "a b", "me@-x", "", "a\n"])
def test_what_is_no_host_name_never_reaches_ssh(host, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RunError, match="is not a host name"):
        remote_runs(host)


@pytest.mark.parametrize("shell", ["tcsh", "fish", "zsh", "bash"])
def test_any_login_shell_will_do(far, saved, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    far.rc.write_text(f"SHELL={shutil.which(shell)}")
    assert [run.job for run in remote_runs("far")] == ["81723"]


def test_pointers_that_no_longer_work_are_passed_over(far, saved):
    for name, python in (("gone", "/no/python"), ("broken", shutil.which("false"))):
        (far.home / ".local/state/watchtrain-pointers" / name).write_text(f"{python}\n\n\n/no/runs\n")
    assert [run.name for run in remote_runs("far")] == ["saved"]


def test_an_ssh_that_does_not_know_remote_command_logs_in(far, saved):
    """The real client meets an option that it has never heard of, as those before OpenSSH 7.6 do."""
    wrapper = far.folder / "bin/ssh"
    rename = 'for word; do shift; set -- "$@" "$(echo "$word" | sed s/RemoteCommand/FromTheFuture/)"; done'
    wrapper.write_text(wrapper.read_text().replace("exec ", f"{rename}\nexec "))
    config = far.folder / "config"
    config.write_text(f"IgnoreUnknown UseKeychain\nUseKeychain yes\n{config.read_text()}")
    assert [run.name for run in remote_runs("far")] == ["saved"]


def test_a_login_that_sets_its_own_folder_still_finds_the_jobs(far, saved):
    far.rc.write_text("export WATCHTRAIN_DIR=$HOME/other")
    assert [run.name for run in remote_runs("far")] == ["saved"]


def test_failures_name_their_cause(far):
    with pytest.raises(RunError, match=r"cannot reach closed: .*Connection refused"):
        remote_runs("closed")
    if not shutil.which("watchtrain", path="/usr/bin:/bin"):
        with pytest.raises(RunError, match="watchtrain was not found on far"):
            remote_runs("far")
    far.rc.write_text(f"PATH={os.path.dirname(sys.executable)}:$PATH")
    assert remote_runs("far") == []


def test_ssh_asks_at_the_terminal_and_again_after_a_drop(lab, far, saved):
    ours, theirs = os.openpty()
    tail = lab.spawn(
        [*WATCHTRAIN, "tail", "locked:saved"],
        env=far.laptop | {"SSH_ASKPASS": None},
        stdin=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )

    def answer():
        seen = b""
        while b"passphrase" not in seen:
            seen += os.read(ours, 1000)
        os.write(ours, f"{sshd.PASSPHRASE}\n".encode())

    answer()
    assert "saved  step 50" in tail.stdout.readline()
    far.drop_links()
    answer()
    saved.end()
    saved.save(lab.runs)
    said = tail.communicate()[0]
    assert all(words in said for words in ("dropped", "following again", "saved finished at step 50"))
    os.close(ours)
    os.close(theirs)


def test_beside_a_dashboard_ssh_never_asks_and_a_refusal_is_not_tried_again(far, saved, monkeypatch):
    monkeypatch.delenv("SSH_ASKPASS", raising=False)
    errors = []

    def list_twice():
        for _ in range(2):
            try:
                remote_runs("locked")
            except RunError as error:
                errors.append(str(error))

    thread = threading.Thread(target=list_twice)
    thread.start()
    thread.join()
    assert ["Permission denied" in error for error in errors] == [True, True]
    assert until(lambda: (far.folder / "log").read_text().count("closed by authenticating user")) == 1
