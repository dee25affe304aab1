"""The `watchtrain` command."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from watchtrain.model.words import printable
from watchtrain.runs.errors import RunError

RUN_HELP = "a name, id, job id, path or HOST:RUN (default: the newest run, a live one first)"

_COMMANDS = {
    "attach": "open the dashboard",
    "run": "watch a script without changing it",
    "ls": "list runs",
    "tail": "print status lines and findings as they come",
    "report": "print the verdict on a live or ended run",
    "stack": "show where every rank and loader worker is now",
    "compare": "show what differs between two runs, and where the time went",
    "export": "print a row for each step",
    "rm": "delete ended runs",
}
_UNLISTED_COMMANDS = ("serve",)  # the far end of HOST:RUN


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in (*_COMMANDS, *_UNLISTED_COMMANDS):
        return _overview(words)
    command = importlib.import_module(f"watchtrain.cli.{words[0]}")
    parser = argparse.ArgumentParser(f"watchtrain {words[0]}", description=_COMMANDS.get(words[0]))
    command.configure(parser)
    arguments = parser.parse_args(words[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status: int = command.run(arguments)
        sys.stdout.flush()
    except RunError as error:
        print(f"watchtrain: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


def _overview(words: list[str]) -> int:
    from importlib.metadata import version

    parser = argparse.ArgumentParser("watchtrain", description="Says what is wrong with a training run.")
    parser.add_argument("--version", action="version", version=f"watchtrain {version('watchtrain')}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(words)
    parser.print_help()
    return 0
