"""Textual's terminal driver, with a quicker Esc."""

import codecs
import contextlib
import os
import select
import signal

from textual._xterm_parser import XTermParser
from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver

_IDLE_SECONDS = 0.1


class PromptDriver(LinuxDriver):
    """Esc is known not to start a sequence only after a silence. Textual looks for that silence every
    0.1 s, however short a one ESCDELAY asks for; this looks as soon as it is over.
    """

    def run_input_thread(self) -> None:
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("replace").decode
        wait_seconds = _IDLE_SECONDS
        while not self.exit_event.is_set():
            if select.select([self.fileno], [], [], wait_seconds)[0]:
                text, wait_seconds = decode(self._read()), ESCAPE_DELAY + 0.001
                messages = parser.feed(text) if text else ()
            else:
                messages, wait_seconds = parser.tick(), _IDLE_SECONDS
            for message in messages:
                self.process_message(message)

    def _read(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := os.read(self.fileno, 4096):
                return data
        # The terminal is gone and no SIGHUP has ended us. An orderly exit would wait to write to it.
        os._exit(128 + signal.SIGHUP)
