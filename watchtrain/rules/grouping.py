"""The findings as people see them: one for each cause, the worst first."""

from collections.abc import Iterator
from typing import NamedTuple

from watchtrain.model.run import Run
from watchtrain.records.findings import KINDS, SEVERITIES, Finding, Severity, kind_of
from watchtrain.rules.crash import crash_finding

_PRIORITIES = {kind: place for place, kind in enumerate(KINDS)}
_MAX_HOSTS_NAMED = 5


class FindingGroup(NamedTuple):
    finding: Finding  # with the severity of its worst symptom, if that is worse
    symptoms: tuple[Finding, ...]


def finding_groups(run: Run) -> list[FindingGroup]:
    """Those under way first, then by severity. Findings that have cleared stay listed."""
    findings = sorted(_distinct_findings(run), key=_order)
    causes = {index: _cause(finding, findings) for index, finding in enumerate(findings)}
    symptoms: dict[int, list[Finding]] = {index: [] for index, cause in causes.items() if cause is None}
    for index, cause in causes.items():
        while cause is not None and cause not in symptoms:
            cause = causes[cause]
        if cause is not None:
            symptoms[cause].append(findings[index])
    listed = [
        FindingGroup(findings[index]._replace(severity=_worst(findings[index], *below)), tuple(below))
        for index, below in symptoms.items()
    ]
    return sorted(listed, key=lambda group: _order(group.finding))


def _distinct_findings(run: Run) -> Iterator[Finding]:
    """Hosts that find the same thing give one finding; earlier attempts' findings have cleared."""
    alike: dict[tuple[str, str], list[tuple[Finding, str]]] = {}
    for host in run.all_hosts.values():
        for key, finding in host.findings.items():
            if finding.active and host.opening.attempt < run.attempt:
                finding = finding._replace(cleared=host.now)
            elif finding.kind == "crash":
                continue  # a collector's view, from before all the other nodes had spoken
            alike.setdefault(key, []).append((finding, host.name))
    if crash := crash_finding(run):
        alike[crash.kind, crash.subject] = [(crash, "")]
    muted = run.muted
    for (kind, _), found in alike.items():
        finding, host_name = min(found, key=lambda pair: _order(pair[0]))
        others = sorted({name for other, name in found if other.active and name != host_name})
        if others:
            more = f" and {len(others) - _MAX_HOSTS_NAMED} more" if len(others) > _MAX_HOSTS_NAMED else ""
            also = f"Also on {', '.join(others[:_MAX_HOSTS_NAMED])}{more}."
            finding = finding._replace(evidence=(*finding.evidence, also))
        if kind not in muted:
            yield finding


def _cause(symptom: Finding, findings: list[Finding]) -> int | None:
    for kind in kind_of(symptom.kind).causes:
        for index, cause in enumerate(findings):
            if cause.kind == kind and cause.severity != "info" and _outlasts(cause, symptom):
                return index
    return None


def _outlasts(cause: Finding, symptom: Finding) -> bool:
    """A cause that has cleared cannot explain what goes on, nor what was over before it began."""
    if symptom.cleared is None:
        return cause.active
    return (cause.time or 0) <= symptom.cleared and (
        cause.cleared is None or cause.cleared >= (symptom.time or 0)
    )


def _worst(*findings: Finding) -> Severity:
    return max((finding.severity for finding in findings), key=SEVERITIES.index)


def _order(finding: Finding) -> tuple[bool, int, int, float]:
    priority = _PRIORITIES.get(finding.kind, len(KINDS))
    return not finding.active, -SEVERITIES.index(finding.severity), priority, -(finding.time or 0)
