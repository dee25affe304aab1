"""`watchtrain export`: a row for each step, as CSV or JSON Lines."""

import argparse
import sys

from watchtrain.cli import output
from watchtrain.cli.arguments import RUN_HELP, not_empty
from watchtrain.common import formatting
from watchtrain.report.export import as_csv, as_json_lines, export_columns
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=not_empty, metavar="RUN", help=RUN_HELP)
    parser.add_argument("--format", choices=("csv", "jsonl"), default="csv", help="(default: csv)")
    parser.add_argument(
        "--rank",
        type=int,
        help="only this rank (default: the lowest, with the metrics that only other ranks logged)",
    )


def run(arguments: argparse.Namespace) -> int:
    loaded = load(arguments.run)
    ranks = [rank for number, rank in sorted(loaded.ranks.items()) if arguments.rank in (None, number)]
    if not ranks:
        raise RunError(f"there is no rank {arguments.rank}: the run has {formatting.ranks(loaded.ranks)}")
    for notice in loaded.notices:
        output.complain(notice)
    write = as_csv if arguments.format == "csv" else as_json_lines
    sys.stdout.buffer.writelines(write(export_columns(ranks)))
    return 0
