"""States and severities have a sign and a word as well as a colour."""

from watchtrain.charts.grid import Span
from watchtrain.charts.inks import Ink
from watchtrain.records.findings import Finding, Severity
from watchtrain.records.lifecycle import State

SEVERITY_SIGNS: dict[Severity, Span] = {
    "info": ("○", Ink.ACCENT),
    "warning": ("▲", Ink.WARNING),
    "critical": ("✕", Ink.CRITICAL),
}

_STATE_SIGNS: dict[State, Span] = {
    "running": ("●", Ink.GOOD),
    "finished": ("✓", Ink.ACCENT),
    "ended": ("○", Ink.MUTED),
    "failed": ("✕", Ink.CRITICAL),
    "killed": ("✕", Ink.CRITICAL),
    "lost": ("?", Ink.WARNING),
}


def state_span(state: State) -> Span:
    sign, ink = _STATE_SIGNS[state]
    return f"{sign} {state}", ink


def kind_span(kind: str, severity: Severity) -> Span:
    sign, ink = SEVERITY_SIGNS[severity]
    return f"{sign} {kind}", ink


def finding_span(finding: Finding) -> Span:
    if not finding.active:
        return f"✓ {finding.kind}", Ink.MUTED
    return kind_span(finding.kind.upper(), finding.severity)
