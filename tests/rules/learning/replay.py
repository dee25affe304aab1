"""Feeds curves to the learning rules as a collector would see them."""

import numpy as np

from tests.support.streams import FakeHost
from watchtrain.model.run import Run
from watchtrain.rules.learning import RULES


def new_host(**options):
    return FakeHost(run=Run(keep=2048), rules=RULES, **options)


def replay(metrics, validation=None, looks=30, host=None):
    """`metrics` holds a value for each step, and `validation` a loss or a dict of metrics by step."""
    host, validation = host or new_host(), validation or {}
    metrics = {name: np.asarray(values, float) for name, values in metrics.items()}
    count = len(next(iter(metrics.values())))
    judged = set(np.linspace(0, count, looks + 1, dtype=int)[1:].tolist())
    done = 0
    for stop in sorted(judged.union(validation) - {0}):
        host.steps(stop - done, seconds=2.0, **{name: values[done:stop] for name, values in metrics.items()})
        done = stop
        if stop in validation:
            host.log(
                validation[stop] if isinstance(validation[stop], dict) else {"val_loss": validation[stop]}
            )
        if stop in judged:
            host.judge(final=stop == count)
    return host


def alarms(host):
    """The kinds that fired at any time."""
    return {finding.kind for finding in host.fired if finding.severity != "info"}
