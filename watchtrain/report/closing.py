"""The few lines with which a run ends, in the job's output and in `tail`."""

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.host import Host
from watchtrain.model.run import Run
from watchtrain.report.findings import finding_line
from watchtrain.report.layout import shortened
from watchtrain.report.unchecked import in_brief, nothing_was_checked, unchecked
from watchtrain.rules.grouping import finding_groups

_MAX_FINDINGS = 3
_MAX_LINE_LENGTH = 200


def closing_lines(run: Run, host: Host | None = None) -> list[str]:
    """One line if all is well. With `host`, as its collector can say it: before the process has exited."""
    assert run.lead
    states = {rank.state for rank in run.current_ranks} - {"running", "finished"}
    state: str = next(
        (state for state in ("lost", "failed", "killed", "ended") if state in states), "finished"
    )
    if host and state == "finished":
        state = "ended"  # the exit status may yet say otherwise
    heading = f"{run.name} {state} at step {run.step:,}"
    if run.lead.host.opening.timed:
        heading += f" after {formatting.duration(timing.wall_seconds(run.lead))}"
    alarms = [group.finding for group in finding_groups(run) if group.finding.severity != "info"]
    if not alarms:
        return [f"{heading}{_without_warning(run)}"]
    lines = [finding_line(finding._replace(advice="")) for finding in alarms[:_MAX_FINDINGS]]
    advice = f"; see: watchtrain report {run.id}" if host else ""
    return [
        f"{heading}, with {formatting.counted(len(alarms), 'finding')}{advice}",
        *(f"  {shortened(line, _MAX_LINE_LENGTH)}" for line in lines),
    ]


def _without_warning(run: Run) -> str:
    gaps = unchecked(run)
    if nothing_was_checked(gaps):
        return f"; nothing could be checked ({gaps[0].why})"
    return f", with no warning; {in_brief(gaps)}" if gaps else ", with no warning"
