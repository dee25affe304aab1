"""Findings as single lines, as paragraphs and as JSON. Scripts and logs rely on these shapes."""

from collections.abc import Iterator
from typing import Any

from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.report.stacks import stack_json, stack_lines
from watchtrain.rules.grouping import FindingGroup

_MAX_STACK_LINES = 60


def finding_line(finding: Finding) -> str:
    place = f" at {finding.where.short_place}" if finding.where else ""
    advice = f" → {finding.advice}" if finding.advice and finding.active else ""
    label = finding.severity if finding.active else "cleared"
    return formatting.printable(f"{label} {finding.kind}{place}: {finding.message}{advice}")


def group_lines(group: FindingGroup, *, several_ranks: bool) -> Iterator[str]:
    finding, symptoms = group
    onset = "" if finding.step is None else f", from step {finding.step:,}"
    yield f"{finding.severity.upper()} {finding.kind}{onset}{'' if finding.active else ' (cleared)'}"
    yield f"  {finding.message}"
    if finding.where:
        yield f"  at {finding.where.place}: {finding.where.text}".rstrip(": ")
    yield from (f"  - {line}" for line in finding.evidence)
    yield from (f"  - So also {symptom.kind}: {symptom.message}" for symptom in symptoms)
    if finding.advice:
        yield f"  Try: {finding.advice}"
    lines = list(stack_lines(finding.stacks if finding.active else (), several_ranks=several_ranks))
    yield from (f"  {line}" for line in lines[:_MAX_STACK_LINES])
    if len(lines) > _MAX_STACK_LINES:
        yield "  … the other stacks are in report --json"


def finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "active": finding.active,
        "step": finding.step,
        "message": finding.message,
        "advice": finding.advice,
        "where": finding.where.place if finding.where else None,
        "evidence": list(finding.evidence),
        "rank": finding.rank,
        "time": finding.time,
        "cleared": finding.cleared,
        "forecast": finding.forecast._asdict() if finding.forecast else None,
        "stacks": [stack_json(stack) for stack in finding.stacks],
        "symptom_of": None,
    }


def groups_json(groups: list[FindingGroup]) -> list[dict[str, Any]]:
    """A symptom follows its cause, as information: the cause carries its severity."""
    listed = []
    for finding, symptoms in groups:
        listed.append(finding_json(finding))
        listed += [
            finding_json(symptom) | {"severity": "info", "symptom_of": finding.kind} for symptom in symptoms
        ]
    return listed
