"""Who writes a stream, which trainers it follows, and how they ended."""

from typing import Literal, NamedTuple

from watchtrain.records.registry import fact
from watchtrain.records.stacks import Excerpt, Frame

# `ended`: another tool's log has stopped growing, and does not say whether training finished.
State = Literal["running", "finished", "ended", "failed", "killed", "lost"]


@fact(2)
class Opening(NamedTuple):
    """Says whose stream this is; it follows the preamble."""

    run_id: str
    host: str
    time: float
    node: int = 0
    attempt: int = 0  # rises when the job is requeued or its launcher restarts it
    job: str | None = None  # the scheduler's id, with the array index
    origin: str = "watchtrain"  # or the kind of log that was read in its place
    timed: bool = True  # False: the log has no clock, and times only give the order


@fact(3)
class Trainer(NamedTuple):
    rank: int
    world_size: int
    pid: int
    time: float
    command: tuple[str, ...] = ()  # secrets masked
    folder: str = ""
    settings: dict[str, str] | None = None  # versions and the allow-listed environment
    output_file: str | None = None  # where its standard output goes, if to a file
    error_file: str | None = None
    code_time: float | None = None  # source files that changed after it may not be what is running


@fact(4)
class Plan(NamedTuple):
    rank: int
    name: str
    total_steps: int | None = None


class Failure(NamedTuple):
    """An exception that ended a trainer."""

    type: str
    message: str
    frames: tuple[Frame, ...]  # outermost first; a loader worker's, if it raised there
    traceback: str
    source: Excerpt | None = None  # only in runs of version 0.1


@fact(5)
class Ending(NamedTuple):
    rank: int
    time: float
    state: State
    failure: Failure | None = None
    exit_status: int | None = None
    signal: str | None = None  # such as "SIGTERM"
    oom_kill: bool = False  # the kernel's counter rose as the process died


@fact(30)
class AtPrompt(NamedTuple):
    """A notebook's training cell has ended, and the run is still open."""

    rank: int
    since: float | None  # None once there are steps again
    failed: Ending | None = None  # if the cell raised; it stands for the rank's ending until then


@fact(6)
class Dropped(NamedTuple):
    """How many steps one buffer, named by `subject`, has had to drop so far."""

    rank: int
    subject: str
    steps: int


@fact(7)
class Notice(NamedTuple):
    """A problem of watchtrain's own, such as a full disk."""

    subject: str
    text: str


@fact(8)
class Deadline(NamedTuple):
    """When the scheduler will end the job."""

    time: float


@fact(9)
class Signalled(NamedTuple):
    """The collector got a signal, as all of a job's processes do when the scheduler ends it."""

    time: float
    signal: str


@fact(13)
class Muted(NamedTuple):
    kinds: tuple[str, ...]


@fact(14)
class Threads(NamedTuple):
    rank: int
    torch_threads: int


@fact(16)
class PassLength(NamedTuple):
    """How many items a wrapped iterable has that is no DataLoader."""

    rank: int
    subject: str  # the phase
    batches: int


@fact(15)
class WorkersUseGpu(NamedTuple):
    rank: int


@fact(19)
class Stopped(NamedTuple):
    """watchtrain is ending the job, because of a finding that the user listed in `stop_on`."""

    kind: str
    message: str
    called_off: bool = False  # the job ended by itself before any signal was sent

    def __bool__(self) -> bool:
        """A fact cannot be taken out of a stream, so a stop that was called off tests as none."""
        return not self.called_off


@fact(17)
class CheckFailed(NamedTuple):
    """A check in the trainer has raised an error and was given up. The verdict says so."""

    rank: int
    subject: str  # what is no longer checked, such as "memory leaks"
    error: str  # the exception's type
