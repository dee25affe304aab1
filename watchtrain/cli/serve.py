"""`watchtrain serve`: the far end of HOST:RUN, which ssh starts."""

import argparse
import contextlib
import os
import sys

from watchtrain.runs.errors import RunError
from watchtrain.runs.ssh.server import Server


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "the far end of HOST:RUN; ssh starts it"


def run(arguments: argparse.Namespace) -> int:
    if sys.stdout.isatty():
        raise RunError("serve is started by ssh: on the other machine, run watchtrain attach HOST:RUN")
    with contextlib.suppress(BrokenPipeError):
        Server(sys.stdin.buffer, sys.stdout.buffer).serve()
    os._exit(0)  # without waiting for a thread that is writing, or hangs on a disk
