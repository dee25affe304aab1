"""`watchtrain compare`: the answer in a sentence, then the figures behind it."""

import argparse
import json

from watchtrain.cli import output
from watchtrain.cli.arguments import not_empty
from watchtrain.report.comparison import compare
from watchtrain.report.comparison_text import comparison_json, comparison_lines
from watchtrain.runs.sources import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=not_empty, metavar="A", help="a name, id, job id, path or HOST:RUN")
    parser.add_argument("b", type=not_empty, metavar="B", help="the run to compare with it")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    runs = load(arguments.a), load(arguments.b)
    found = compare(*runs)
    if arguments.json:
        print(json.dumps(comparison_json(runs, found), indent=2))
    else:
        output.say(comparison_lines(runs, found))
    return 0
