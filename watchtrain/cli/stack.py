"""`watchtrain stack`: where every rank and loader worker is now."""

import argparse
import json
import time

from watchtrain.cli import output
from watchtrain.cli.arguments import RUN_HELP, not_empty
from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.report.stacks import stack_json, stack_lines
from watchtrain.runs.feed import RunError
from watchtrain.runs.follower import Follower
from watchtrain.runs.sources import open_feed

# Judgements. A request may reach a node only through a shared file system, which can take seconds.
_ANSWER_SECONDS = 15.0
_POLL_SECONDS = 0.05
# Only the latest step is printed.
_KEPT_ROWS = 64


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=not_empty, metavar="RUN", help=RUN_HELP)
    parser.add_argument("--all", action="store_true", help="show the libraries' frames too")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    with Follower(open_feed(arguments.run), keep=_KEPT_ROWS) as follower:
        follower.refresh()
        state = follower.run
        silent = _ask(follower) if state.state == "running" else []
    stacks = [stack for rank in state.current_ranks for stack in rank.stacks(since=rank.started)]
    if not stacks:
        raise RunError(f"{state.name or 'this run'} is {state.state}, and has left no stack")
    if arguments.json:
        print(json.dumps([stack_json(stack) for stack in stacks], indent=2))
        return 0
    heading = f"{state.name}: {state.state}, step {state.step:,}"
    output.say([heading if state.state == "running" else f"{heading}; these are the last stacks stored"])
    output.say(f"{host.name} did not answer: its stacks are the last ones stored" for host in silent)
    output.say(["", *stack_lines(stacks, several_ranks=len(state.ranks) > 1, whole=arguments.all)])
    if dead := [rank.number for rank in state.current_ranks if rank.state != state.state]:
        output.say([f"No longer running: {formatting.ranks(dead)}"])
    return 0


def _ask(follower: Follower) -> list[Host]:
    """Returns the hosts that have not answered."""
    before = {host: host.stacks.get("request") for host in _live_hosts(follower.run)}
    follower.feed.request_stacks()
    deadline = time.monotonic() + _ANSWER_SECONDS
    while True:
        time.sleep(_POLL_SECONDS)
        follower.refresh()
        silent = [
            host for host in _live_hosts(follower.run) if host.stacks.get("request") is before.get(host)
        ]
        if not silent or time.monotonic() > deadline:
            return silent


def _live_hosts(run: Run) -> list[Host]:
    return list({rank.host: None for rank in run.current_ranks if rank.state == "running"})
