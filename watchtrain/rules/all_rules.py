"""Every rule, in the order in which they are run."""

from watchtrain.rules import (
    hardware,
    input_pipeline,
    leaks,
    learning,
    mistakes,
    pauses,
    slowdown,
    stall,
    straggler,
    time_limit,
)
from watchtrain.rules.rule import Rule


def all_rules() -> list[Rule]:
    return [
        # These two name causes, and the next two ask whether they fire.
        *leaks.RULES,
        *mistakes.RULES,
        *hardware.RULES,
        *learning.RULES,
        *input_pipeline.RULES,
        *pauses.RULES,
        *slowdown.RULES,
        *stall.RULES,
        *straggler.RULES,
        *time_limit.RULES,
    ]
