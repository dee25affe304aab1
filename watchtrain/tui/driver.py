"""Textual's terminal driver, with a quicker Esc."""

import codecs
import os
import select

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
                if not (data := os.read(self.fileno, 4096)):
                    self._app.call_from_thread(self._app.exit)  # the terminal is gone
                    return
                text, wait_seconds = decode(data), ESCAPE_DELAY + 0.001
                messages = parser.feed(text) if text else ()
            else:
                messages, wait_seconds = parser.tick(), _IDLE_SECONDS
            for message in messages:
                self.process_message(message)
