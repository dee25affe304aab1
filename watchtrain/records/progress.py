"""What a trainer sees of the loops around a step, and the length of the run that follows from it.

A variable is named by its path: `args.epochs` also stands for `args["epochs"]`.
"""

from typing import NamedTuple

from watchtrain.records.registry import fact, record


def loader_at(line: int) -> str:
    """The path that stands for the loader which that line has opened."""
    return f"line {line}"


class Scope(NamedTuple):
    """One frame around the step, with the values that its code names."""

    file: str
    line: int
    own: bool  # it is the user's code
    values: dict[str, int | float | bool | str | None]  # only such strings as the code itself holds
    shapes: dict[str, tuple[int, ...]]  # a container's has only its length
    ranges: dict[str, tuple[int, int, int]]
    fetched: dict[str, int]  # how many batches each loader has given in its pass
    # Of each scheduler and progress bar: "schedule", "cycle" or "bar", its count so far, and its total.
    counters: dict[str, tuple[str, int, int]]
    models: list[str]  # the variables that hold the trained model


@record(120)
class LoopSnapshot(NamedTuple):
    """Taken while a step ends. It holds the script's values, so it is never stored."""

    rank: int
    step: int
    is_first: bool  # no step of this process came before it
    scopes: tuple[Scope, ...]  # the outermost first
    # The files and lines of the stack, outermost first, when the optimizer was built or the run begun.
    origin: tuple[tuple[str, int], ...]


@fact(80)
class InferredLength(NamedTuple):
    """How long the run and its epochs seem to be, where the script has not said."""

    rank: int
    total_steps: int | None = None
    source: str = ""  # of the total: "loops", "schedule" or "bar"
    epoch_steps: int | None = None
    first_epoch_step: int = 0  # epochs are counted from the step after this one
