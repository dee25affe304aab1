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
    os.environ.setdefault("ESCDELAY", "25")  # milliseconds; read by Textual as it is imported
    for name in ("COLUMNS", "LINES"):  # Textual would take an exported size over the terminal's, for good
        os.environ.pop(name, None)
    gc.disable()  # imports make many objects and no garbage

    from watchtrain.runs.sources import open_feed
    from watchtrain.tui.source import Source

    sources: list[Source] = []
    failures: list[BaseException] = []

    def note_failure(failure: threading.ExceptHookArgs) -> None:
        """Of a thread that reads a run. The dashboard would otherwise wait for it for ever."""
        failures.append(failure.exc_value or failure.exc_type())
        for source in sources:
            source.error = faults.describe(failures[0])

    threading.excepthook = note_failure
    for reference in list(dict.fromkeys(arguments.runs)) or [None]:
        # Now, while ssh can still ask for a password. The run is then read while Textual is imported.
        try:
            sources.append(Source(reference, open_feed(reference)))
        except NoRunYet:
            sources.append(Source(reference))

    from watchtrain.tui.app import DashboardApp

    gc.freeze()
    gc.enable()
    for source in sources:
        if source.error and not source.run:
            raise RunError(source.error)
    light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in _LIGHT_BACKGROUNDS
    glyphs = arguments.glyphs or _glyphs_of_terminal()
    app = DashboardApp(sources, light=arguments.theme == "light" if arguments.theme else light, glyphs=glyphs)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that the terminal is put back in order
    app.run()
    if failure := app.failure or next(iter(failures), None):
        raise failure
    return app.return_code or 0


def _glyphs_of_terminal() -> Literal["braille", "blocks", "ascii"]:
    if not sys.stdout.encoding.lower().startswith("utf"):
        return "ascii"
    return "blocks" if os.environ.get("TERM") == "linux" else "braille"  # the console's font has no braille
