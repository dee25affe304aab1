"""A real terminal: one tmux server of our own, with one command in it."""

import os
import shlex
import subprocess
import tempfile

from tests.support.processes import until


class Terminal:
    def __init__(self, command, env, size=(160, 48), term="tmux-256color"):
        self._folder = tempfile.TemporaryDirectory(prefix="wt-")  # short, for the socket's path
        self._env = {**env, "TMUX": "", "LC_ALL": "C.UTF-8"}
        line = shlex.join(["env", f"TERM={term}", *map(str, command)])
        width, height = map(str, size)
        options = ("set", "-g", "status", "off", ";", "set", "-g", "remain-on-exit", "on", ";")
        self._tmux(
            "start-server", ";", *options, "new-session", "-d", "-x", width, "-y", height, f"exec {line}"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
        self._folder.cleanup()

    def screen(self, colours=False):
        """With what has scrolled off it, as a command's last words do when it exits."""
        return self._tmux("capture-pane", "-p", "-S", "-", *["-e", "-N"] * colours)

    def wait_for(self, *texts, seconds=60):
        """Returns the screen once all the texts are on it."""

        def showing():
            screen = self.screen()
            return screen if all(text in screen for text in texts) else None

        try:
            return until(showing, seconds, 0.05)
        except AssertionError:
            raise AssertionError(f"{texts} never appeared on:\n{self.screen()}") from None

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def resize(self, width, height):
        self._tmux("resize-window", "-x", str(width), "-y", str(height))

    def record(self, path):
        """Append all that the command writes to its terminal from now on."""
        self._tmux("pipe-pane", f"cat >> {shlex.quote(str(path))}")

    def ask(self, variable):
        """One of tmux's format variables, such as `pane_pid`."""
        return self._tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def _tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._folder.name}/socket", *words]
        return subprocess.run(command, env=self._env, check=True, capture_output=True, text=True).stdout
