"""Rules that read the loss curves. They count steps, never seconds, as a curve may arrive all at once."""

from watchtrain.rules.learning.divergence import divergence
from watchtrain.rules.learning.non_finite import non_finite, non_finite_metric
from watchtrain.rules.learning.not_learning import not_learning
from watchtrain.rules.learning.overfitting import overfitting
from watchtrain.rules.learning.reward_collapse import reward_collapse
from watchtrain.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule("non-finite", non_finite, "run", clear_after_seconds=0.0, every_seconds=1.0, heals=True),
    Rule("non-finite", non_finite_metric, "run", clear_after_seconds=0.0, heals=True),
    Rule("divergence", divergence, "run", clear_after_seconds=0.0, heals=True),
    Rule("not-learning", not_learning, "run", clear_after_seconds=0.0),
    Rule("reward-collapse", reward_collapse, "run", clear_after_seconds=0.0),
    Rule("overfitting", overfitting, "run", clear_after_seconds=0.0),
)
