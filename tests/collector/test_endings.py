"""However a trainer ends, the report says how, and nothing is left behind."""

import os
import pty
import signal
import sys

import pytest

from tests.support.processes import until
from watchtrain.runs.summary import announcements

STEPS = """
import os, signal, sys, time, watchtrain
watch = watchtrain.start()
for _ in range(7):
    watch.step(1.0)
"""
WAIT = "print('ready', flush=True)\ntime.sleep(600)  # line 7\n"


def ended(lab):
    until(lambda: not lab.collectors())
    assert announcements(str(lab.runs)) == {}
    return lab.report()


def waiting(lab, source=STEPS + WAIT, **options):
    trainer = lab.start(source, **options)
    trainer.stdout.readline()
    until(lambda: (report := lab.report()) and report["run"]["steps"] == 7 and report["lines"])
    return trainer


@pytest.mark.parametrize(
    ("ending", "status", "state", "message"),
    [
        ("", 0, "finished", None),
        ("sys.exit(0)", 0, "finished", None),
        ("raise SystemExit(3)", 3, "failed", "status 3"),
        ("os._exit(0)", 0, "finished", None),
        ("import atexit\natexit.register(os._exit, 6)", 6, "failed", "status 6"),
        ("{}['label']", 1, "failed", "KeyError: 'label'"),
        ("with watch:\n    sys.exit(4)", 4, "failed", "status 4"),
        ("try:\n    1 / 0\nfinally:\n    watch.finish()", 1, "failed", "ZeroDivisionError"),
        ("try:\n    1 / 0\nexcept Exception:\n    watch.finish()", 0, "finished", None),
        ("try:\n    1 / 0\nexcept Exception:\n    watch.finish()\ntime.sleep(1)", 0, "finished", None),
        ("os.kill(os.getpid(), signal.SIGINT)\ntime.sleep(9)", -2, "killed", "Ctrl-C"),
    ],
)
def test_endings_that_the_trainer_sees(lab, ending, status, state, message):
    done = lab.train(STEPS + ending, status=status)
    assert state != "failed" or "no warning" not in done.stderr
    report = ended(lab)
    assert (report["run"]["state"], report["run"]["steps"]) == (state, 7)
    assert [message in finding["message"] for finding in report["findings"]] == [True] * bool(message)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_leaves_the_steps_and_the_last_line(lab, number):
    trainer = waiting(lab)
    trainer.send_signal(number)
    assert trainer.wait() == -number
    report = ended(lab)
    assert (report["run"]["state"], report["run"]["steps"]) == ("killed", 7)
    assert report["findings"][0]["where"].endswith("train.py:7")
    assert "OOM killer" not in report["findings"][0]["message"]
    assert report["findings"][0]["severity"] == ("critical" if number == signal.SIGKILL else "warning")


@pytest.mark.parametrize("handler", ["sys.exit(1)", "1 / 0"])
def test_a_cancelled_job_is_no_crash_however_the_script_takes_it(lab, handler):
    trainer = waiting(lab, f"import signal\nsignal.signal(15, lambda *_: {handler})" + STEPS + WAIT)
    for process in (*lab.collectors(), trainer):
        process.terminate()
    (finding,) = ended(lab)["findings"]
    assert (finding["severity"], finding["message"]) == (
        "warning",
        "Stopped from outside by SIGTERM after step 7",
    )


def test_os_exit_ends_the_run(lab):
    trainer = waiting(lab, STEPS + "print('ready', flush=True)\ninput()\nos._exit(5)")
    trainer.communicate("\n")
    assert trainer.returncode == 5
    assert ended(lab)["run"]["state"] == "failed"


def test_a_script_that_becomes_another_program_has_finished(lab):
    trainer = waiting(lab, STEPS + "print(flush=True)\ninput()\nos.execvp('sleep', ['sleep', '600'])")
    trainer.stdin.write("\n"), trainer.stdin.flush()
    report = ended(lab)
    assert (report["run"]["state"], report["findings"]) == ("finished", [])


def test_a_closed_terminal_ends_the_run(lab):
    terminal, far_end = pty.openpty()
    own_terminal = "import fcntl, termios\nfcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
    trainer = waiting(lab, own_terminal + STEPS + WAIT, stdin=far_end, stderr=far_end, start_new_session=True)
    os.close(far_end), os.close(terminal)
    assert trainer.wait() == -signal.SIGHUP
    assert ended(lab)["run"]["state"] == "killed"


def test_a_forked_child_that_outlives_the_trainer_does_not_keep_the_run_alive(lab):
    trainer = waiting(lab, STEPS + "if not os.fork():\n    time.sleep(600)\n" + WAIT)
    (child,) = trainer.children()
    trainer.kill()
    try:
        assert ended(lab)["run"]["state"] == "killed"
    finally:
        child.kill()


def test_a_job_killed_whole_does_not_stay_running(lab):
    trainer = waiting(lab)
    for process in (trainer, *lab.collectors()):
        process.suspend()
    for process in (*lab.collectors(), trainer):
        process.kill()
    report = until(lambda: (report := lab.report()) and report["run"]["state"] == "killed" and report)
    assert report["run"]["steps"] == 7
    assert "killed" in lab.cli("ls").stdout


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(("last_line", "state"), [("pass", "finished"), ("1 / 0", "failed")])
def test_a_run_inside_a_multiprocessing_child(lab, method, last_line, state):
    lab.train(f"""
        import multiprocessing, watchtrain
        def train():
            watchtrain.start().step(1.0)
            {last_line}
        if __name__ == "__main__":
            child = multiprocessing.get_context("{method}").Process(target=train)
            child.start(), child.join()
    """)
    run = ended(lab)["run"]
    assert (run["state"], run["steps"]) == (state, 1)


def test_a_pipe_to_tee_closes_when_the_script_ends(lab):
    script = lab.write(STEPS + "print('done')")
    assert "done" in lab.call(["sh", "-c", '"$0" "$1" 2>&1 | tee log', sys.executable, script]).stdout
    assert ended(lab)["run"]["state"] == "finished"


def test_a_workers_exception_points_at_the_datasets_line(lab):
    lab.train(
        """
        import torch.utils.data, watchtrain
        class Samples(torch.utils.data.Dataset):
            def __len__(self): return 9
            def __getitem__(self, index):
                return {0: 0.0, 1: 1.0}[index]
        watch = watchtrain.start()
        for batch in watch.wrap(torch.utils.data.DataLoader(Samples(), num_workers=1)):
            watch.step(batch)
        """,
        status=1,
    )
    report = ended(lab)
    (crash,) = report["findings"]
    assert crash["where"].endswith("train.py:6")
    assert crash["message"].startswith("KeyError: 2 (in a loader worker")
    assert "Traceback" in report["run"]["traceback"]
