"""The list of commands. Each is a module with `configure` and `run`, imported only when it is called."""

import argparse
import importlib
import mmap
import sys

from watchtrain.runs.feed import RunError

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
_COMMANDS_WITHOUT_NUMPY = ("run", "ls", "rm")
# Importing NumPy 2.4 with one thread maps 85 MiB, and its first linear algebra 32 MiB more.
_NUMPY_BYTES = 128 * 2**20


def dispatch(words: list[str]) -> int:
    name = words[0] if words else ""
    if sys.stdout is None and name != "run":  # whose streams are the job's
        raise RunError("standard output is closed")
    if name not in (*_COMMANDS, *_UNLISTED_COMMANDS):
        return _overview(words)
    if name not in _COMMANDS_WITHOUT_NUMPY:
        # Raises OSError if there is no room. OpenBLAS would exit with status 1, as for a finding.
        mmap.mmap(-1, _NUMPY_BYTES, mmap.MAP_PRIVATE).close()
    command = importlib.import_module(f"watchtrain.cli.{name}")
    parser = argparse.ArgumentParser(f"watchtrain {name}", description=_COMMANDS.get(name))
    command.configure(parser)
    status: int = command.run(parser.parse_args(words[1:]))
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
