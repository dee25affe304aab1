"""No command ends in a traceback."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.streams import FakeHost
from watchtrain.cli import ls
from watchtrain.cli.main import main

COMMANDS = ["report", "report --json", "export", "ls", "tail", "attach", "compare demo demo", "--help"]
WATCHTRAIN = f"{sys.executable} -m watchtrain"


@pytest.fixture
def shell(runs_folder, tmp_path):
    host = FakeHost()
    host.steps(5000, loss=0.5)
    host.end()
    host.save(runs_folder)

    def run(line, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return subprocess.run(["bash", "-c", line], cwd=tmp_path, text=True, timeout=60, **streams)

    return run


def complaint(done):
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    return line


@pytest.mark.parametrize("command", COMMANDS)
def test_output_that_is_full_closed_or_not_read(shell, command):
    assert "No space left" in complaint(shell(f"{WATCHTRAIN} {command} > /dev/full"))
    assert "is closed" in complaint(shell(f"{WATCHTRAIN} {command} >&-"))
    reader, writer = os.pipe()
    os.close(reader)
    done = shell(f"{WATCHTRAIN} {command}", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_file_that_takes_only_a_part_is_called_incomplete(shell, unbuffered):
    done = shell(f"ulimit -f 8; PYTHONUNBUFFERED={unbuffered} {WATCHTRAIN} export > steps.csv")
    assert "the output is incomplete" in complaint(done)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_that_cannot_be_told_keeps_its_status_and_stays_out_of_the_output(shell, redirection):
    for arguments in ("export nothing", "export --no-such-option"):
        done = shell(f"{WATCHTRAIN} {arguments} {redirection} <&-")
        assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("megabytes", [40, 70, 100])
def test_too_little_memory_is_not_taken_for_a_finding(shell, megabytes):
    done = shell(f"ulimit -v {megabytes * 1024}; {WATCHTRAIN} report --fail-on warning")
    assert f"not enough memory (ulimit -v allows {megabytes} MiB)" in complaint(done)


@pytest.mark.parametrize("module", ["argparse", "numpy._core._multiarray_umath", "watchtrain.runs.folder"])
def test_an_interrupt_during_an_import(module, runs_folder):
    FakeHost().save(runs_folder)
    script = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, what: event == "import" and what[0] == {module!r} and os.kill(os.getpid(), 2))
from watchtrain.cli.main import main
sys.exit(main())
"""
    done = subprocess.run([sys.executable, "-c", script, "report"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "")


@pytest.mark.parametrize(
    "command", ["report", "export", "ls", "tail", "attach", "stack", "rm", "compare demo"]
)
def test_an_unset_variable_is_not_the_newest_run(shell, command, capsys):
    assert main([*command.split(), ""]) == 2
    assert "is a shell variable not set?" in capsys.readouterr().err


def test_our_own_fault_gets_a_line_or_on_request_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(ls, "list_runs", lambda _: {}["key"])
    monkeypatch.delenv("WATCHTRAIN_DEBUG", raising=False)
    assert main(["ls"]) == 2
    assert (
        capsys.readouterr().err == "watchtrain: unexpected KeyError: 'key'; WATCHTRAIN_DEBUG=1 shows where\n"
    )
    monkeypatch.setenv("WATCHTRAIN_DEBUG", "1")
    assert main(["ls"]) == 2
    assert "Traceback" in capsys.readouterr().err


def test_links_that_loop_or_repeat_do_not_hide_a_log(tmp_path, capsys):
    (tmp_path / "out/first").mkdir(parents=True)
    (tmp_path / "out/first/metrics.csv").write_text("step,loss\n1,2\n2,1\n")
    for name, target in {"loop": "loop", "up": "..", "latest": "first", "first/loop.csv": "loop.csv"}.items():
        (tmp_path / "out" / name).symlink_to(target)
    assert main(["report", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith("first:")
