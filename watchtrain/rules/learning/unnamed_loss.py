"""`non-finite`, in a run where no metric is named as a loss: any of them may be the loss."""

from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.rules.learning.curves import Curves
from watchtrain.rules.rule import Context

# A metric such as a precision is undefined now and then, but hardly so often in a row at its first time.
_MIN_VALUES = 5


def non_finite_metric(context: Context) -> Iterator[Finding]:
    """A metric that was finite, turned NaN or infinite, and never came back."""
    history = context.ranks[0].history
    if not history.non_finite or Curves(context.ranks).loss_name:
        return
    for name in sorted(history.non_finite, key=lambda name: history.non_finite[name].first_step):
        curve = history.lineage(name)
        finite = np.isfinite(curve.values)
        good = int(finite.sum())
        if good and finite[:good].all() and len(finite) - good >= _MIN_VALUES:
            onset = int(curve.steps[good])
            yield Finding(
                "non-finite",
                "warning",
                f"{name} became {'NaN' if np.isnan(curve.values[good]) else 'infinite'} at step {onset}",
                "Look at that step's batch and learning rate. If this metric is the loss, "
                "put 'loss' in its name, so that the other checks on learning read it too.",
                evidence=(f"Its last value before: {formatting.number(curve.values[good - 1])}.",),
                subject="metric",
                step=onset,
            )
            return
