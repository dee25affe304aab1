"""The few lines with which a run ends, in the job's output and in `tail`."""

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.model.states import combined_state
from watchtrain.report.findings import finding_line
from watchtrain.report.layout import shortened
from watchtrain.report.unchecked import in_brief, nothing_was_checked, unchecked
from watchtrain.rules.crash import is_interruption
from watchtrain.rules.grouping import finding_groups

# Judgements of what suits the end of a job's log. The report has the rest.
_MAX_FINDINGS = 3
_MAX_LINE_LENGTH = 200
_MAX_GAPS_LENGTH = 70


def closing_lines(run: Run, host: Host | None = None) -> list[str]:
    """One line if all is well. With `host`, for the job's own output, where it points to the report."""
    assert run.lead
    findings = [group.finding for group in finding_groups(run)]
    # Ranks on other nodes may be a moment behind.
    state = combined_state(
        [rank.state for rank in run.current_ranks if rank.state != "running"] or ["finished"]
    )
    is_interrupted = any(map(is_interruption, findings))
    heading = f"{run.name} {'was stopped by Ctrl-C' if is_interrupted else state} at step {run.step:,}"
    if run.lead.host.opening.timed:
        heading += f" after {formatting.duration(timing.wall_seconds(run.lead))}"
    alarms = [finding for finding in findings if finding.severity != "info"]
    if not alarms:
        return [heading if is_interrupted else f"{heading}{_without_warning(run)}"]
    lines = [finding_line(finding._replace(advice="")) for finding in alarms[:_MAX_FINDINGS]]
    advice = f"; see: watchtrain report {run.id}" if host else ""
    return [
        f"{heading}, with {formatting.counted(len(alarms), 'finding')}{advice}",
        *(f"  {shortened(line, _MAX_LINE_LENGTH)}" for line in lines),
    ]


def _without_warning(run: Run) -> str:
    gaps = unchecked(run)
    if not gaps:
        return ", with no warning"
    if nothing_was_checked(gaps):
        return f"; nothing could be checked ({gaps[0].why})"
    clause = in_brief(gaps)
    if len(clause) > _MAX_GAPS_LENGTH:
        clause = f"not checked: {', '.join(gap.what for gap in gaps)}"
    return f", with no warning; {clause}"
