"""`watchtrain report`: the verdict on a run, as text or JSON."""

import argparse
import json

from watchtrain.cli import output
from watchtrain.cli.arguments import RUN_HELP, kinds, not_empty
from watchtrain.report.verdict import report_json, report_lines
from watchtrain.rules.grouping import finding_groups
from watchtrain.runs.sources import load

_GROUPS = ("warning", "critical")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=not_empty, metavar="RUN", help=RUN_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--fail-on",
        type=lambda given: kinds(given, also=_GROUPS),
        action="extend",
        default=[],
        metavar="KIND,…",
        help="exit with status 1 if the run has or had one of these findings; "
        "'warning' stands for any warning or worse, and 'critical' likewise",
    )


def run(arguments: argparse.Namespace) -> int:
    state = load(arguments.run)
    found = finding_groups(state)
    if arguments.json:
        print(json.dumps(report_json(state, found), indent=2))
    else:
        output.say(report_lines(state, found))
    wanted = {*arguments.fail_on, *(_GROUPS if "warning" in arguments.fail_on else ())}
    alarms = [item for one in found for item in (one.finding, *one.symptoms) if item.severity != "info"]
    return int(any(item.kind in wanted or item.severity in wanted for item in alarms))
