"""The real command in a real terminal."""

import contextlib
import operator
import re
import shlex
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import sshd
from tests.support.processes import WATCHTRAIN, until
from tests.tui import scenes
from tests.tui.terminal import Terminal
from watchtrain.records import framing
from watchtrain.runs.pointers import leave_pointer

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")

BRAILLE = re.compile("[⠁-⣿]")


def attach(lab, *arguments, size=(80, 24), term="tmux-256color", **env):
    plain = {name: value for name, value in lab.env.items() if "COLOR" not in name}
    return Terminal([*WATCHTRAIN, "attach", *arguments], plain | env, size, term)


def test_a_real_loop_is_waited_for_followed_and_seen_to_die(lab):
    command = f"{shlex.join(WATCHTRAIN)} attach; echo status $?"
    with Terminal(["sh", "-c", command], lab.env) as terminal:
        terminal.wait_for("Waiting for a run")
        trainer = lab.start(
            """
            import sys, watchtrain
            watch = watchtrain.start("real", total_steps=100)
            for line in sys.stdin:
                for _ in watch.wrap(range(10)):
                    watch.step(1 / float(line))
            """
        )
        print(2, file=trainer.stdin, flush=True)
        terminal.wait_for("real", "● running", "step 10/100", "loss 0.5")
        print(0, file=trainer.stdin, flush=True)
        terminal.wait_for("✕ failed", "ZeroDivisionError", "train.py:6")
        terminal.press("q")
        terminal.wait_for("status 0")


def wait_until_alike(terminal, viewer):
    """Both are looked at anew each time, as time alone can change a screen. The top row has an age."""

    def screens():
        return [
            [line.rstrip() for line in screen.splitlines()[1:]]
            for screen in (terminal.screen(), viewer.look())
        ]

    try:
        until(lambda: operator.eq(*screens()), every=0.02)
    except AssertionError:
        shown, meant = screens()
        assert shown == meant


@pytest.mark.parametrize("env", [{}, {"SSH_CONNECTION": "127.0.0.1 50000 127.0.0.1 22"}])
def test_partial_repaints_add_up_to_the_screen_that_is_meant(lab, view, env):
    viewer = view(scenes.dead("損失-run"), size=(100, 30))
    with attach(lab, size=(100, 30), COLUMNS="80", LINES="24", **env) as terminal:
        wait_until_alike(terminal, viewer)
        for key in ("2", "5", "3", "1", "Left", "+", "+", "Enter"):
            terminal.press(key)
            viewer.press(key.lower())
            wait_until_alike(terminal, viewer)
        viewer.resize(160, 48)
        terminal.resize(160, 48)
        wait_until_alike(terminal, viewer)
        # Written until it shows, as a late repaint for the resize may wipe it out.
        tty = Path(terminal.ask("pane_tty"))
        until(lambda: tty.write_text("\x1b[9;9Hstray output") and "stray output" in terminal.screen())
        terminal.press("C-l")
        wait_until_alike(terminal, viewer)


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, "48;5;233", "38;2;"),
        ({"COLORFGBG": "0;15"}, "48;5;231", "48;5;233"),
        ({"term": "screen"}, r"\[33m", "38;5;"),
        ({"NO_COLOR": "1"}, r"\[1m", r"[\[;](3[0-8]|4[0-8])[;m]"),
    ],
)
def test_colours_suit_the_terminal(lab, options, present, absent):
    scenes.saved(scenes.sick(epochs=1), lab.runs)
    with attach(lab, **options) as terminal:
        terminal.wait_for("● running", "▲ INPUT-BOUND")
        terminal.press("Left")
        terminal.wait_for("step 501 ")
        screen = terminal.screen(colours=True)
    assert re.search(present, screen) and not re.search(absent, screen)


def test_there_are_fallbacks_without_braille(lab):
    scenes.saved(scenes.sick(epochs=1), lab.runs)
    with attach(lab, "--glyphs", "blocks") as terminal:
        screen = terminal.wait_for("INPUT-BOUND", "▄")
        assert not BRAILLE.search(screen)
        terminal.press("b")
        terminal.wait_for("! INPUT-BOUND")
        until(lambda: terminal.screen().isascii())  # a frame may arrive in pieces
        assert terminal.screen().count("?") == 1


def test_a_run_of_a_newer_format_is_refused_in_words(lab):
    folder = lab.runs / "future"
    folder.mkdir(parents=True)
    (folder / "0.wt").write_bytes(framing.preamble(framing.FORMAT_VERSION + 1))
    with attach(lab, str(folder), size=(160, 24)) as terminal:
        assert "Traceback" not in terminal.wait_for("upgrade")


def test_it_can_be_suspended_and_leaves_the_terminal_in_order_when_terminated(lab):
    scenes.saved(scenes.sick(epochs=1), lab.runs)
    with Terminal(["bash", "--norc"], lab.env | {"PS1": "prompt> ", "HISTFILE": ""}) as terminal:
        terminal.press(shlex.join([*WATCHTRAIN, "attach"]), "Enter")
        terminal.wait_for("INPUT-BOUND")
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        terminal.press("fg", "Enter")
        terminal.wait_for("INPUT-BOUND", "GPU use")
        terminal.press("3")
        terminal.wait_for("Evidence")
        (viewer,) = psutil.Process(int(terminal.ask("pane_pid"))).children()
        viewer.terminate()
        until(lambda: not viewer.is_running())
        until(lambda: (terminal.ask("alternate_on"), terminal.ask("mouse_any_flag")) == ("0", "0"))


def test_it_ends_with_its_terminal_even_if_hangups_are_ignored(lab):
    with Terminal(["sh", "-c", f"trap '' HUP; exec {shlex.join(WATCHTRAIN)} attach"], lab.env) as terminal:
        terminal.wait_for("Waiting for a run")
        viewer = psutil.Process(int(terminal.ask("pane_pid")))
    try:
        until(lambda: not viewer.is_running() or viewer.status() == psutil.STATUS_ZOMBIE)
    finally:
        with contextlib.suppress(psutil.Error):
            viewer.kill()


def test_escape_and_bytes_that_are_not_utf8_leave_the_keys_working(lab):
    scenes.saved(scenes.sick(epochs=1), lab.runs)
    with attach(lab) as terminal:
        terminal.wait_for("INPUT-BOUND")
        terminal.press("-H", "ff", "e9", "80", "c3")
        terminal.press("3")
        terminal.wait_for("Evidence")
        terminal.press("Escape")
        terminal.wait_for("GPU use")
        terminal.press("/", "損")
        terminal.wait_for("No metric matches “損”")


@pytest.mark.parametrize(
    "broken",
    [
        "watchtrain.tui.pages.charts.ChartGrid.render_line",  # while Textual paints
        "watchtrain.tui.app.DashboardApp.on_ready",  # in a handler
        "watchtrain.tui.app.DashboardApp._mounted",  # while we draw
        "textual.drivers.linux_driver.LinuxDriver.run_input_thread",  # on the thread that reads the keys
    ],
)
def test_a_fault_anywhere_ends_with_one_line(lab, broken):
    scenes.saved(scenes.sick(epochs=1), lab.runs)
    script = f"""
import sys, unittest.mock
from watchtrain.cli.main import main
unittest.mock.patch({broken!r}, lambda *_: 1 / 0).start()
sys.argv[1:] = ["attach"]
print("status", main())
"""
    with Terminal([sys.executable, "-c", script], lab.env | {"WATCHTRAIN_DEBUG": ""}) as terminal:
        lines = [line for line in terminal.wait_for("status").splitlines() if line]
    assert lines[0].startswith("watchtrain: unexpected ") and lines[1] == "status 2"


def test_without_a_terminal_it_prints_lines(lab):
    fake = scenes.healthy(epochs=1)
    fake.end()
    fake.save(lab.runs)
    printed = lab.cli("attach").stdout
    assert "finished" in printed and "\x1b" not in printed


def wait_for_prompt(terminal, tries):
    until(lambda: len(re.findall(r"logging in to locked\s+Enter passphrase", terminal.screen())) == tries)


@pytest.mark.skipif(bool(sshd.MISSING), reason=str(sshd.MISSING))
def test_a_run_on_another_host_survives_a_dropped_link(lab, monkeypatch):
    fake = scenes.healthy(epochs=1)
    fake.save(lab.runs)
    scenes.dead(epochs=1).save(lab.runs)
    with contextlib.closing(sshd.Sshd(lab.folder)) as server:
        monkeypatch.setenv("HOME", str(server.home))
        leave_pointer(str(lab.runs))
        laptop = {"PATH": server.path, "WATCHTRAIN_DIR": str(lab.folder / "laptop")}
        with attach(lab, "locked:resnet50", **laptop) as terminal:
            terminal.wait_for("passphrase")
            terminal.press(sshd.PASSPHRASE, "Enter")
            terminal.wait_for("step 501/")
            server.drop_links()
            terminal.wait_for("press c to log in again")
            terminal.press("c")
            wait_for_prompt(terminal, 1)
            terminal.press("C-c")
            terminal.wait_for("step 501/", "press c to log in again")
            terminal.press("c")
            wait_for_prompt(terminal, 2)
            terminal.press(sshd.PASSPHRASE, "Enter")
            until(lambda: "step 501/" in (screen := terminal.screen()) and "dropped" not in screen)
            terminal.press("8")
            terminal.wait_for("crashed")
            terminal.press("End", "Enter")
            terminal.wait_for("image file is truncated")
        with attach(lab, "far:resnet50", **laptop) as terminal:
            terminal.wait_for("step 501/")
            server.rc.write_text(f"until [ -e {lab.folder}/mended ]; do sleep 0.05; done")
            server.drop_links()
            terminal.wait_for("! the link to far dropped")
            fake.steps(99, loss=0.25)
            fake.save(lab.runs)
            (lab.folder / "mended").touch()
            terminal.wait_for("step 600/", "loss 0.25")
            until(lambda: "dropped" not in terminal.screen())
