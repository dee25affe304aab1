from collections.abc import Callable
from typing import Literal, NamedTuple

# The plain API patches nothing in torch, so it is left out where only a hook could do harm.
HOOKS_ONLY = ("bare", "run")


class Scenario(NamedTuple):
    function: Callable  # gets the Watch or its stand-in, and what `before` returned
    ways: tuple[str, ...] = ("bare", "run", "api")  # the others are compared with the first
    # A new process takes seconds more. It is for scenarios to which Python's start or torch's import matters.
    process: Literal["forked", "new", "new, without watchtrain"] = "forked"
    before: Callable | None = None  # called before the run starts
    status: int = 0
    min_torch: str = "0"


SCENARIOS = {}


def scenario(**options):
    def register(function):
        subject = function.__module__.rpartition(".")[2]
        SCENARIOS[f"{subject}.{function.__name__}"] = Scenario(function, **options)
        return function

    return register
