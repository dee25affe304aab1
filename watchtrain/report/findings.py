"""The verdict as data and as single lines: the shapes that scripts and logs rely on."""

from typing import Any

from watchtrain.model import words
from watchtrain.records.findings import Finding
from watchtrain.records.stacks import Stack
from watchtrain.rules.verdict import Trouble


def finding_line(finding: Finding) -> str:
    place = f" at {finding.where.short_place}" if finding.where else ""
    advice = f" → {finding.advice}" if finding.advice and finding.active else ""
    label = finding.severity if finding.active else "cleared"
    return words.printable(f"{label} {finding.kind}{place}: {finding.message}{advice}")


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


def troubles_json(troubles: list[Trouble]) -> list[dict[str, Any]]:
    """A symptom follows its cause, as information: the cause carries its severity."""
    listed = []
    for finding, symptoms in troubles:
        listed.append(finding_json(finding))
        listed += [
            finding_json(symptom) | {"severity": "info", "symptom_of": finding.kind} for symptom in symptoms
        ]
    return listed


def stack_json(stack: Stack) -> dict[str, Any]:
    return {**stack._asdict(), "frames": [frame._asdict() for frame in stack.frames]}
