"""`watchtrain run`: starts a command with the hooks switched on."""

import argparse
import os
import signal

from watchtrain.cli.arguments import kinds
from watchtrain.common import run_environment
from watchtrain.rules.thresholds import thresholds_from
from watchtrain.runs.feed import RunError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "watchtrain run [options] -- COMMAND..."
    add = parser.add_argument
    add("--name", help="the run's name (default: the script's)")
    add("--total-steps", type=_count, metavar="N", help="for the progress bar and the ETA")
    add("--quiet", action="store_true", help="keep findings and the verdict out of standard error")
    add("--mute", type=kinds, action="extend", metavar="KIND,...", help="kinds of finding to leave out")
    add("--threshold", type=_threshold, action="append", metavar="NAME=VALUE", help="may be repeated")
    add("--on-finding", metavar="COMMAND", help="gets each finding as JSON on standard input")
    add("--notify", action="append", metavar="URL", help="an apprise URL; may be repeated")
    add("--stop-on", type=kinds, action="extend", metavar="KIND,...", help="end the job on these kinds")
    add("command", nargs=argparse.REMAINDER, help="such as: python train.py, torchrun ..., bash job.sh")


def run(arguments: argparse.Namespace) -> int:
    """Becomes the command, so that signals, the terminal and the exit status are its own."""
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise RunError("name the command to watch, as in: watchtrain run -- python train.py")
    if not command[0]:
        raise RunError("the command's first word is empty, as if from a variable that is not set")
    settings = {
        run_environment.NAME_VARIABLE: arguments.name,
        run_environment.TOTAL_STEPS_VARIABLE: arguments.total_steps,
        "WATCHTRAIN_QUIET": "1" if arguments.quiet else None,
        "WATCHTRAIN_MUTE": ",".join(arguments.mute or ()),
        "WATCHTRAIN_THRESHOLDS": ",".join(arguments.threshold or ()),
        "WATCHTRAIN_ON_FINDING": arguments.on_finding,
        "WATCHTRAIN_NOTIFY": " ".join(arguments.notify or ()),
        "WATCHTRAIN_STOP_ON": ",".join(arguments.stop_on or ()),
    }
    environment = run_environment.command_environment(
        {name: value for name, value in settings.items() if value}
    )
    # Python ignores these two for itself, and a command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        hint = f"; try: watchtrain run -- python {command[0]}" if command[0].endswith(".py") else ""
        raise RunError(f"cannot run {command[0]!r}: {error.strerror}{hint}") from None


def _count(text: str) -> str:
    digits = text.replace(",", "").replace("_", "")
    if not digits.isdecimal() or not int(digits):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return digits


def _threshold(text: str) -> str:
    name, _, value = text.partition("=")
    try:
        number = float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None
    try:
        thresholds_from({name.strip(): number})
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return f"{name.strip()}={number}"
