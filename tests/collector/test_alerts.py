"""What a job says, runs and stops with nobody watching."""

import contextlib
import http.server
import json
import os
import signal
import threading
import time

import pytest

from tests.support.processes import until
from tests.support.streams import FakeHost
from watchtrain.collector import alerts, faults
from watchtrain.collector.alert_sinks import Sink
from watchtrain.records.findings import Finding
from watchtrain.records.launch import Launch

CRASH = """
    import watchtrain
    watchtrain.start("doomed").step(1.0)
    raise ValueError("bad \\x1b[2J label")
"""
NAN = """
    import os, time, watchtrain
    watch = watchtrain.start("nan")
    while not os.path.exists("done"):
        time.sleep(0.01)
        watch.step(float("nan"))
"""


def ours(text):
    return [
        line.removeprefix("watchtrain: ") for line in text.splitlines() if line.startswith("watchtrain: ")
    ]


def stored(lab):
    return b"".join(path.read_bytes() for path in lab.runs.rglob("*") if path.is_file())


def test_a_healthy_run_ends_with_one_line_or_none_if_quiet(lab):
    script = "import watchtrain; watchtrain.start('fine').step(1.0)"
    where, line = lab.train(script).stderr.splitlines()
    assert where.startswith(f"watchtrain: this run is stored in {lab.runs}/")
    assert line.startswith("watchtrain: fine finished at step 1 after")
    assert not lab.train(script, env={"WATCHTRAIN_QUIET": "1"}).stderr


def test_an_exit_status_that_comes_last_is_awaited_by_the_verdict(lab):
    lines = ours(lab.train("import sys, watchtrain; watchtrain.start('late'); sys.exit(3)", status=3).stderr)
    assert not any("no warning" in line for line in lines)
    assert lines[-2].startswith("late failed")
    assert "Exited with status 3" in lines[-1]


def test_a_crash_reaches_the_log_and_the_command(lab):
    done = lab.train(CRASH, status=1, env={"WATCHTRAIN_ON_FINDING": "cat > got; mv got got.json # s3cr3t"})
    assert ours(done.stderr)[1].startswith(r"critical crash at train.py:4: ValueError: bad \x1b[2J label")
    until((lab.folder / "got.json").exists)
    finding = json.loads((lab.folder / "got.json").read_text())
    assert (finding["kind"], finding["run"]["name"], finding["run"]["state"]) == ("crash", "doomed", "failed")
    assert b"s3cr3t" not in stored(lab)


def test_notifications_go_through_apprise_and_their_urls_are_kept_nowhere(lab):
    pytest.importorskip("apprise")
    posts = []

    class Service(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        urls = f"json://127.0.0.1:{server.server_port}/s3cr3t nonesuch://s3cr3t"
        job = lab.start(
            NAN, env={"WATCHTRAIN_NOTIFY": urls, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        )
        until(lambda: posts)
        (lab.folder / "done").touch()
        said = job.communicate()[1]
        server.shutdown()
    ((path, body),) = posts
    assert (path, body["title"], body["type"]) == ("/s3cr3t", "nan: non-finite", "failure")
    assert "apprise does not know notification URL number 2" in said
    assert "s3cr3t" not in said
    assert b"s3cr3t" not in stored(lab)


def test_a_command_that_hangs_holds_up_neither_the_trainer_nor_the_reader_of_its_pipe(lab):
    lab.train(
        CRASH, status=1, env={"WATCHTRAIN_ON_FINDING": "echo $$ > started; mv started pid; exec sleep 600"}
    )
    until((lab.folder / "pid").exists)
    os.kill(int((lab.folder / "pid").read_text()), signal.SIGKILL)  # fails if it has been waited for


def test_a_blocked_standard_error_holds_up_nothing(lab):
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(full, bytes(4096))
    os.set_blocking(full, True)
    job = lab.start(NAN, stderr=full, env={"WATCHTRAIN_ON_FINDING": "touch told"})
    until((lab.folder / "told").exists)
    steps = lab.report()["run"]["steps"]
    until(lambda: lab.report()["run"]["steps"] > steps)
    (lab.folder / "done").touch()
    assert job.wait() == 0
    until(lambda: not lab.collectors())
    os.close(unread)
    os.close(full)


@pytest.fixture
def tell(tmp_path, monkeypatch, capfd):
    """Sets a finding, lets seconds pass on a fake clock, and returns the lines that were said."""
    host, teller, real, ahead = (
        FakeHost(),
        alerts.Alerts(str(tmp_path), Launch("")),
        time.monotonic,
        [0],
    )
    monkeypatch.setattr(time, "monotonic", lambda: real() + ahead[0])

    def tell(kind, severity="warning", seconds=3, **more):
        host.add(Finding(kind, severity, "text", "", time=host.now, **more))
        for _ in range(2):
            teller.announce(host.run, host.host)
            ahead[0] += seconds
        teller.flush(30)
        return [line.partition(":")[0] for line in ours(capfd.readouterr().err)]

    return tell


def test_one_cause_is_one_line_until_it_gets_worse(tell):
    assert tell("pauses", "info") == []
    assert tell("memory-leak", subject="rank 0") == ["warning memory-leak"]
    assert tell("memory-leak", subject="rank 1") == []
    assert tell("host-oom-risk") == []
    assert tell("host-oom-risk", "critical") == ["critical memory-leak"]
    assert tell("memory-leak", seconds=9999, subject="rank 0") == []


def test_a_finding_that_comes_and_goes_is_told_ever_more_rarely(tell):
    said = []
    for _ in range(30):
        said += tell("stall", "critical", seconds=alerts.REPEAT_SECONDS / 10)
        said += tell("stall", "critical", seconds=0, cleared=1.0)
    assert said == ["critical stall"] * 3


def test_a_sink_goes_on_after_a_job_that_raises(monkeypatch):
    monkeypatch.setattr(faults, "unreported", [])
    sink = Sink()
    done = threading.Event()
    sink.put(lambda: 1 / 0)
    sink.put(done.set)
    assert done.wait(30)
    assert [type(error) for error in faults.unreported] == [ZeroDivisionError]
