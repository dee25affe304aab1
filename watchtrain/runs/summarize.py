"""From a run's state to its summary."""

from watchtrain.common import metric_names
from watchtrain.model import timing
from watchtrain.model.run import Run
from watchtrain.rules.verdict import troubles
from watchtrain.runs.summary import Summary


def summarize(run: Run) -> Summary:
    """The run must have a rank."""
    assert run.opening and run.lead
    losses = [run.curve(name).values for name in metric_names.training_losses(run.metrics)[:1]]
    worst = next((trouble.finding for trouble in troubles(run) if trouble.finding.active), None)
    return Summary(
        id=run.id,
        name=run.name,
        state=run.state,
        started=run.opening.time,
        host=run.opening.host,
        step=run.step,
        total_steps=run.total_steps,
        eta_seconds=timing.eta_seconds(run),
        loss=float(losses[0][-1]) if losses else None,
        job=run.opening.job,
        worst_kind=worst.kind if worst else None,
        worst_severity=worst.severity if worst else None,
        worst_message=worst.message if worst else None,
        age_seconds=run.age_seconds,
    )
