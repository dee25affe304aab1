"""`watchtrain serve`: the far end of HOST:RUN, which ssh starts."""

import argparse
import contextlib
import os
import sys

from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import open_feed
from watchtrain.runs.ssh.server import FeedServer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "the far end of HOST:RUN; ssh starts it"


def run(arguments: argparse.Namespace) -> int:
    if sys.stdout.isatty():
        raise RunError("serve is started by ssh: on the other machine, run watchtrain attach HOST:RUN")
    with contextlib.suppress(BrokenPipeError):
        FeedServer(sys.stdin.buffer, sys.stdout.buffer, open_feed).serve()
    os._exit(0)  # without waiting for a thread that is writing, or hangs on a disk
