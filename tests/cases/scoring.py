"""Says what is wrong with a case's outcome."""

import os
import re

import watchtrain
from tests.cases.case import SCRIPT_NAME
from tests.cases.outcome import alarms
from watchtrain.records.lifecycle import CheckFailed, Notice
from watchtrain.runs.follower import load

_PACKAGE_FOLDER = os.path.dirname(watchtrain.__file__) + os.sep


def complaints(case, outcome):
    if outcome.status != case.status:
        wanted = "hanging" if case.status is None else f"with status {case.status}"
        yield f"the job {_describe(outcome.status)}, not {wanted}"
    yield from _faults_in_output(outcome.errors)
    if not outcome.report:
        yield "no run was recorded"
        return
    run = outcome.report["run"]
    if not run["steps"]:
        yield "no step was recorded"
    if run["state"] not in _states_that_fit(outcome.status):
        yield f"the job {_describe(outcome.status)}, but the run is {run['state']}"
    yield from _faults_in_runs(outcome.lab.runs)
    yield from _wrong_findings(case, outcome.report)
    for expression in case.holds:
        try:
            if not outcome.evaluate(expression):
                yield f"untrue: {expression}"
        except Exception as error:
            yield f"{error!r} in: {expression}"


def _describe(status):
    return "still runs" if status is None else f"ended with status {status}"


def _states_that_fit(status):
    return {None: ["running"], 0: ["finished"]}.get(status, ["failed", "killed"])


def _faults_in_output(errors):
    for line in errors.splitlines():
        if re.search(r"watchtrain: .*lost to", line):
            yield f"internal fault: {line}"
    for traceback in errors.split("Traceback (most recent call last):")[1:]:
        files = re.findall(r'File "(.+)", line \d+', traceback)
        ours = [file for file in files if file.startswith(_PACKAGE_FOLDER)]
        # The script's own exception may pass through a hook on its way up.
        through_script = any(os.path.basename(file) == SCRIPT_NAME for file in files)
        if ours and (files[0] in ours or files[-1] in ours or not through_script):
            yield f"internal fault: a traceback through {ours[-1]}"


def _faults_in_runs(runs_folder):
    for folder in {stream.parent for stream in runs_folder.glob("*/*.wt")}:
        run = load(str(folder))
        for rank in run.ranks.values():
            for failed in rank.facts(CheckFailed):
                yield f"internal fault: the check for {failed.subject} failed with {failed.error}"
        for host in run.hosts:
            yield from (f"internal fault: {notice.text}" for notice in host.facts(Notice) if notice.text)
        if run.dropped:
            yield f"internal fault: {run.dropped} steps were dropped"


def _wrong_findings(case, report):
    for finding in alarms(report):
        if not case.expects(finding["kind"]) and finding["kind"] not in case.allow:
            yield f"false alarm: {finding['kind']}"
    if any(_says(finding, case.avoid) for finding in report["findings"]):
        yield f"says {' or '.join(case.avoid)}"
    if not case.expect:
        return
    hits = [finding for finding in alarms(report) if case.expects(finding["kind"])]
    placed = [hit for hit in hits if not case.causes or os.path.basename(hit["where"] or "") in case.causes]
    if not hits:
        yield f"missed {' or '.join(case.expect)}"
    elif not placed:
        yield f"does not point at {' or '.join(case.causes)}"
    elif case.names and not any(_says(hit, case.names) for hit in placed):
        yield f"does not name {' or '.join(case.names)}"


def _says(finding, texts):
    wording = f"{finding['message']} {finding['advice']}".replace('"', "'").lower()
    return any(text.lower() in wording for text in texts)
