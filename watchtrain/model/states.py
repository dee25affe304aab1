"""The state of a run, from the states of its parts."""

from collections.abc import Collection

from watchtrain.records.lifecycle import State

# By the status of its stream.
STATE_WITHOUT_ENDING: dict[str, State] = {"alive": "running", "gone": "killed", "silent": "lost"}

# A launcher kills the other ranks when one fails, so a failure explains a kill. A lost node explains
# neither for certain, but it does explain why the rest gave up.
_PRECEDENCE: tuple[State, ...] = ("running", "lost", "failed", "killed", "ended", "finished")


def combined_state(states: Collection[State]) -> State:
    return next((state for state in _PRECEDENCE if state in states), "running")
