"""Says what is wrong with a case's outcome."""

import os

from tests.cases.case import SCRIPT_NAME
from tests.cases.outcome import alarms
from tests.support.internal_faults import faults_in_output, faults_in_runs, load_runs


def complaints(case, outcome):
    if outcome.status != case.status:
        wanted = "hanging" if case.status is None else f"with status {case.status}"
        yield f"the job {_describe(outcome.status)}, not {wanted}"
    for fault in (
        *faults_in_output(outcome.errors, SCRIPT_NAME),
        *faults_in_runs(load_runs(outcome.lab.runs)),
    ):
        yield f"internal fault: {fault}"
    if not outcome.report:
        yield "no run was recorded"
        return
    run = outcome.report["run"]
    if not run["steps"]:
        yield "no step was recorded"
    if run["state"] not in _states_that_fit(outcome.status):
        yield f"the job {_describe(outcome.status)}, but the run is {run['state']}"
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
