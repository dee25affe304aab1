"""Runs a case under `watchtrain run`, and reads what it left behind."""

import csv
import io
import json
import re
import subprocess
import time

from tests.cases.case import SCRIPT_NAME
from tests.support.processes import WATCHTRAIN, until

# Only a broken case gets this far: the longest takes under a minute on a quiet machine.
_MAX_SECONDS = 600
# Each look at a hanging job starts a process, which takes a core from the other cases for a moment.
_SECONDS_BETWEEN_LOOKS = 2


class Outcome:
    def __init__(self, lab, status):
        self.lab = lab
        self.status = status
        self.report = lab.report()
        self.printed = (lab.folder / "stdout").read_text(errors="replace")
        self.errors = (lab.folder / "stderr").read_text(errors="replace")

    def evaluate(self, expression):
        """The value of a `holds:` line."""
        names = {
            "report": self.report,
            "text": self.lab.cli("report").stdout,
            "runs": json.loads(self.lab.cli("ls", "--json").stdout),
            "status": self.status,
            "printed": self.printed,
            "numbers": self._numbers,
            "column": self._column,
            "stored": self._stored,
            "close": _close,
        }
        return eval(expression, names)

    def _numbers(self, label):
        return [float(number) for number in re.findall(rf"{re.escape(label)} (-?[\d.]+)", self.printed)]

    def _column(self, name):
        rows = csv.DictReader(io.StringIO(self.lab.cli("export").stdout))
        return [float(row[name]) for row in rows if row.get(name)]

    def _stored(self, text):
        return any(text.encode() in path.read_bytes() for path in self.lab.runs.rglob("*") if path.is_file())


def play(case, lab):
    """A job that hangs is left running, for the lab to end."""
    launcher = ["python"]
    if case.ranks:
        launcher = ["torchrun", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={case.ranks}"]
    lab.write(case.source, SCRIPT_NAME)
    with open(lab.folder / "stdout", "w") as stdout, open(lab.folder / "stderr", "w") as stderr:
        job = lab.spawn(
            [*WATCHTRAIN, "run", *case.options, "--", *launcher, SCRIPT_NAME],
            env={"WATCHTRAIN_DEBUG": "1"},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    deadline = time.monotonic() + (case.stop_after or _MAX_SECONDS)
    while job.poll() is None and time.monotonic() < deadline:
        if case.stop_after and _has_its_finding(case, lab):
            break
        time.sleep(_SECONDS_BETWEEN_LOOKS if case.stop_after else 0.1)
    status = job.poll()
    if status is not None:
        until(lambda: not lab.collectors())
    return Outcome(lab, status)


def alarms(report):
    return [finding for finding in report["findings"] if finding["severity"] != "info"]


def _has_its_finding(case, lab):
    report = lab.report()
    return report and any(case.expects(finding["kind"]) and finding["active"] for finding in alarms(report))


def _close(got, wanted, share=0.01):
    if not got or len(got) != len(wanted):
        return False
    return all(abs(a - b) <= share * abs(b) + 1e-4 for a, b in zip(got, wanted, strict=True))
