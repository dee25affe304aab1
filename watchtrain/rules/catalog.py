"""Every rule."""

from watchtrain.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
