"""Runs training scripts under `watchtrain run`, and scores what it records and finds."""

import argparse
import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.cases.case import BadCase, parse
from tests.cases.outcome import play
from tests.cases.scoring import complaints
from tests.support.processes import Lab

_HERE = Path(__file__).resolve().parent
_MAX_OUTPUT_LINES = 25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "places",
        nargs="*",
        metavar="CASE",
        help="a script, a folder, or the name of either, such as leaks or running_sum (default: all)",
    )
    parser.add_argument("-j", "--jobs", type=int, default=2, help="how many run at a time (default: 2)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    cases = {}
    for place in arguments.places or [_HERE]:
        for script in _scripts(Path(place)) or parser.error(f"there is no case in or called {place}"):
            try:
                cases[script] = parse(script.read_text())
            except BadCase as error:
                parser.error(f"{script}: {error}")
    together = [script for script in cases if not cases[script].alone]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = dict(zip(together, pool.map(lambda one: _passes(one, cases[one]), together), strict=True))
    results |= {script: _passes(script, case) for script, case in cases.items() if case.alone}
    failed = [_label(script) for script, passed in results.items() if not passed]
    if failed:
        print("Failed:", *failed)
    print(f"cases: {len(results) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


def _scripts(place):
    if place.is_file():
        return [place]
    every = sorted(_HERE.glob("*/*.py"))
    if place.resolve() == _HERE:
        return every
    if place.is_dir():
        return sorted(place.rglob("*.py"))
    return [script for script in every if str(place) in (script.stem, script.parent.name, _label(script))]


def _label(script):
    return f"{script.parent.name}/{script.stem}"


def _passes(script, case):
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.closing(Lab(Path(folder))) as lab,
    ):
        try:
            outcome = play(case, lab)
            wrong = list(complaints(case, outcome))
            details = list(_details(outcome)) if wrong else []
        except Exception as error:
            wrong = [f"could not be scored: {error!r}"]
            details = []
    heading = f"{_label(script)}: {'FAILED' if wrong else 'ok'} ({time.monotonic() - started:.0f} s)"
    # One write, so that the lines of two cases do not mix.
    print("\n  ".join([heading, *wrong, *details]) + "\n", end="", flush=True)
    return not wrong


def _details(outcome):
    if outcome.report:
        yield f"found, in {outcome.report['run']['steps']} steps:"
        for finding in outcome.report["findings"]:
            yield "  {severity} {kind} at {where}: {message} Try: {advice}".format_map(finding)
    for name, output in (("stdout", outcome.printed), ("stderr", outcome.errors)):
        if output:
            yield f"the end of {name}:"
            yield from (f"  {line}" for line in output.splitlines()[-_MAX_OUTPUT_LINES:])


if __name__ == "__main__":
    sys.exit(main())
