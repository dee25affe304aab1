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
        # The rules on hardware and learning ask whether these two have fired, so these come first.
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
