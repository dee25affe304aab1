"""`watchtrain ls`: a line for each run."""

import argparse
import json

from watchtrain.cli import output
from watchtrain.cli.arguments import not_empty
from watchtrain.common import formatting
from watchtrain.report import layout
from watchtrain.runs.feed import RunError
from watchtrain.runs.sources import list_runs
from watchtrain.runs.summary import Summary

_MAX_NAME_LENGTH = 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "host", type=not_empty, nargs="?", metavar="HOST:", help="list another machine's runs, through ssh"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.host and ":" not in arguments.host:
        raise RunError(f"to list the runs on another machine, end its name with a colon: {arguments.host}:")
    runs = list_runs(arguments.host and arguments.host.removesuffix(":"))
    if arguments.json:
        print(json.dumps([_as_json(summary) for summary in runs], indent=2))
    elif runs:
        heading = ("ID", "NAME", "STATE", "STEP", "ETA", "JOB", "STARTED", "SIZE", "FINDING")
        output.say(layout.columns([heading, *map(_as_row, runs)]))
    else:
        print("No runs yet. Start one with: watchtrain run -- python train.py")
    return 0


def _as_json(run: Summary) -> dict[str, object]:
    worst = {"kind": run.worst_kind, "severity": run.worst_severity, "message": run.worst_message}
    return {
        "id": run.id,
        "name": run.name,
        "state": run.state,
        "steps": run.step,
        "total_steps": run.total_steps,
        "eta_seconds": run.eta_seconds,
        "loss": layout.json_number(run.loss),
        "job": run.job,
        "host": run.host,
        "started": run.started,
        "worst_finding": worst if run.worst_kind else None,
        "size_bytes": run.size_bytes,
        "path": run.path,
    }


def _as_row(run: Summary) -> tuple[str, ...]:
    return (
        run.id,
        layout.shortened(run.name, _MAX_NAME_LENGTH),
        run.state,
        layout.progress(run.step, run.total_steps),
        formatting.duration(run.eta_seconds),
        run.job or formatting.UNKNOWN,
        layout.clock(run.started),
        formatting.size(run.size_bytes),
        f"{run.worst_kind} ({run.worst_severity})" if run.worst_kind else run.worst_message or "",
    )
