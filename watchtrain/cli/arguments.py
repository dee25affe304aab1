"""Arguments that several commands take."""

import argparse
from collections.abc import Sequence

from watchtrain.records.findings import KINDS
from watchtrain.runs.feed import RunError

RUN_HELP = "a name, id, job id, path or HOST:RUN (default: the newest run, a live one first)"


def not_empty(given: str) -> str:
    """An empty reference must not stand for the newest run, which may be another job's."""
    if not given.strip():
        raise RunError("an argument is empty: is a shell variable not set?")
    return given


def kinds(given: str, also: Sequence[str] = ()) -> list[str]:
    listed = given.lower().replace("_", "-").replace(",", " ").split()
    for kind in listed:
        if kind not in (*KINDS, *also):
            raise argparse.ArgumentTypeError(f"there is no kind {kind!r}; there are {', '.join(KINDS)}")
    return listed
