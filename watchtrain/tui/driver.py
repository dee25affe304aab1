"""Textual's terminal driver, with a prompt Esc, and unharmed by bytes that are not UTF-8."""

import codecs
import contextlib
import os
import select
import signal
import threading

from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver

# Esc as the kitty keyboard protocol spells it. Unlike the bare byte, it cannot be the start of another key.
_WHOLE_ESCAPE = "\x1b[27u"


class TerminalDriver(LinuxDriver):
    """Textual reads the keys from a pipe, which `relay_keys` fills from the terminal."""

    def run_input_thread(self) -> None:
        terminal = self.fileno
        self.fileno, to_textual = os.pipe()
        stopped, stop = os.pipe()
        relay = threading.Thread(target=relay_keys, args=(terminal, to_textual, stopped), name="keys")
        relay.daemon = True
        relay.start()
        try:
            super().run_input_thread()
        finally:
            os.close(stop)
            os.close(self.fileno)
            self.fileno = terminal
            relay.join()  # or it could take a key from the shell, or from ssh's password prompt
            os.close(stopped)
            os.close(to_textual)


def relay_keys(terminal: int, output: int, stopped: int) -> None:
    """Copies the keys as valid UTF-8, until `stopped` can be read.

    Only the silence after it tells Esc from the start of an arrow key, and Textual checks for that silence
    just ten times a second. So an escape byte waits here, for no longer than the silence has to last.
    """
    decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
    held = ""
    with contextlib.suppress(BrokenPipeError):
        while True:
            ready, _, _ = select.select([terminal, stopped], [], [], ESCAPE_DELAY if held else None)
            if stopped in ready:
                return
            text = held + decode(_read(terminal)) if ready else _WHOLE_ESCAPE
            held = "\x1b" if text.endswith("\x1b") else ""
            os.write(output, text.removesuffix(held).encode())


def _read(terminal: int) -> bytes:
    with contextlib.suppress(OSError):
        if data := os.read(terminal, 4096):
            return data
    # The terminal is gone, and SIGHUP is ignored. An orderly exit would wait to write to it.
    os._exit(128 + signal.SIGHUP)
