"""`watchtrain attach`: the dashboard."""

import argparse
import gc
import os
import signal
import sys
import threading
from typing import Literal

from watchtrain.cli import faults
from watchtrain.cli.arguments import RUN_HELP, not_empty
from watchtrain.runs.feed import NoRunYet, RunError

_MAX_RUNS = 8
# Textual makes thousands of objects for a frame, so Python's usual 700 would collect several times in each.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# A run that is read within this time is on the first screen. A page that says "Reading" would only delay it.
_FIRST_READ_SECONDS = 0.4
_LIGHT_BACKGROUNDS = ("7", "15")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="*", type=not_empty, metavar="RUN", help=f"{RUN_HELP}; several are overlaid"
    )
    parser.add_argument(
        "--theme", choices=("dark", "light"), help="default: dark, unless COLORFGBG names a light background"
    )
    parser.add_argument(
        "--glyphs",
        choices=("braille", "blocks", "ascii"),
        help="what charts are drawn with (default: braille, where the terminal has it)",
    )


def run(arguments: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        from watchtrain.cli.tail import follow

        return follow(arguments.runs)
    if len(arguments.runs) > _MAX_RUNS:
        raise RunError(f"at most {_MAX_RUNS} runs can be overlaid, not {len(arguments.runs)}")
    # Textual reads these as it is imported: the milliseconds that it waits after Esc, and how soon it may
    # paint again. At its own 60 frames a second, a key's answer could wait 17 ms for its turn.
    os.environ.setdefault("ESCDELAY", "25")
    os.environ.setdefault("TEXTUAL_FPS", "500")
    for name in ("COLUMNS", "LINES"):  # Textual would take an exported size over the terminal's, for good
        os.environ.pop(name, None)
    gc.disable()  # imports make many objects and no garbage

    from watchtrain.runs.sources import open_feed
    from watchtrain.tui.reader import RunReader

    readers: list[RunReader] = []
    failures: list[BaseException] = []

    def note_failure(failure: threading.ExceptHookArgs) -> None:
        """Of a thread that reads a run. The dashboard would otherwise wait for it for ever."""
        failures.append(failure.exc_value or failure.exc_type())
        for reader in readers:
            reader.error = faults.describe(failures[0])

    threading.excepthook = note_failure
    for reference in list(dict.fromkeys(arguments.runs)) or [None]:
        # Now, while ssh can still ask for a password. The run is then read while Textual is imported.
        try:
            readers.append(RunReader(reference, open_feed(reference)))
        except NoRunYet:
            readers.append(RunReader(reference))

    from watchtrain.tui.app import DashboardApp

    readers[0].wait_for_first_read(_FIRST_READ_SECONDS)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    sys.setswitchinterval(0.001)  # Textual reads and writes on threads, which would wait 5 ms for their turn
    for reader in readers:
        if reader.error and not reader.run:
            raise RunError(reader.error)
    light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in _LIGHT_BACKGROUNDS
    glyphs = arguments.glyphs or _glyphs_of_terminal()
    app = DashboardApp(readers, light=arguments.theme == "light" if arguments.theme else light, glyphs=glyphs)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that the terminal is put back in order
    app.run()
    if failure := app.failure or next(iter(failures), None):
        raise failure
    return app.return_code or 0


def _glyphs_of_terminal() -> Literal["braille", "blocks", "ascii"]:
    if not sys.stdout.encoding.lower().startswith("utf"):
        return "ascii"
    return "blocks" if os.environ.get("TERM") == "linux" else "braille"  # the console's font has no braille
