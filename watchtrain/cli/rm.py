"""`watchtrain rm`: deletes runs that have ended."""

import argparse
import os
import shutil

from watchtrain.cli import output
from watchtrain.cli.arguments import not_empty
from watchtrain.runs.catalog import local_runs, matching_runs
from watchtrain.runs.feed import NoRunYet, RunError
from watchtrain.runs.summary import Summary

_MAX_IDS_LISTED = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=not_empty, metavar="RUN", help="a name, id, job id or path")


def run(arguments: argparse.Namespace) -> int:
    """All are checked before any is deleted."""
    runs = local_runs()
    chosen = {summary.id: summary for summary in (_only(reference, runs) for reference in arguments.runs)}
    for summary in chosen.values():
        try:
            shutil.rmtree(summary.path)
        except OSError as error:
            raise RunError(f"cannot delete {summary.path}: {error.strerror}") from None
        output.say([f"Deleted {summary.name} ({summary.id})"])
    return 0


def _only(reference: str, runs: list[Summary]) -> Summary:
    at_path = [run for run in runs if os.path.realpath(run.path) == os.path.realpath(reference)]
    if not at_path and os.sep in reference and os.path.exists(reference):
        raise RunError(f"{reference!r} is not one of the runs that watchtrain ls lists")
    try:
        first, *others = at_path or matching_runs(reference, runs)
    except NoRunYet as error:
        hint = "; rm deletes only this machine's runs" if ":" in reference else ""
        raise RunError(f"{error}{hint}") from None
    if others:
        ids = ", ".join(run.id for run in [first, *others][:_MAX_IDS_LISTED])
        raise RunError(f"{reference!r} matches {len(others) + 1} runs ({ids}): name them by id")
    if first.state == "running":
        raise RunError(f"{first.name} ({first.id}) is still running")
    return first
