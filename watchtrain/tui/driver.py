"""Textual's terminal driver, with a quicker Esc and a way to write to the terminal.

Only the quicker Esc needs Textual's internals. Where they have changed, its own input loop runs instead.
"""

import codecs
import contextlib
import os
import select
import signal
from collections.abc import Callable
from typing import Any

from textual.driver import Driver

_IDLE_SECONDS = 0.1
_STANDARD_INPUT = 0


def prompt_driver(usual: type[Driver], on_made: Callable[[Driver], object]) -> type[Driver]:
    """Esc is known not to start a sequence only after a silence. The `usual` driver looks for that silence
    every 0.1 s, however short a one ESCDELAY asks for; this one looks as soon as it is over.
    """

    class PromptDriver(usual):  # type: ignore[valid-type,misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            on_made(self)

        def run_input_thread(self) -> None:
            try:
                from textual._xterm_parser import XTermParser
                from textual.constants import ESCAPE_DELAY

                parser = XTermParser()
                feed, tick, deliver, stopped = parser.feed, parser.tick, self.process_message, self.exit_event
            except (ImportError, AttributeError, TypeError):
                super().run_input_thread()
                return
            decode, wait_seconds = codecs.getincrementaldecoder("utf-8")("replace").decode, _IDLE_SECONDS
            while not stopped.is_set():
                if select.select([_STANDARD_INPUT], [], [], wait_seconds)[0]:
                    text, wait_seconds = decode(_read()), ESCAPE_DELAY + 0.001
                    messages = feed(text) if text else ()
                else:
                    messages, wait_seconds = tick(), _IDLE_SECONDS
                for message in messages:
                    deliver(message)

    return PromptDriver


def _read() -> bytes:
    with contextlib.suppress(OSError):
        if data := os.read(_STANDARD_INPUT, 4096):
            return data
    # The terminal is gone and no SIGHUP has ended us. An orderly exit would wait to write to it.
    os._exit(128 + signal.SIGHUP)
