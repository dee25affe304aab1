"""Where processes are in their code."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from watchtrain.records.registry import fact, record

Activity = Literal["unknown", "spinning", "lock", "io", "sleeping", "stopped", "child"]
ACTIVITIES: dict[Activity, str] = {
    "unknown": "stuck",
    "spinning": "spinning on the CPU",
    "lock": "waiting on a lock",
    "io": "blocked on I/O",
    "sleeping": "sleeping",
    "stopped": "stopped by a signal",
    "child": "waiting for a child process",
}

# A frame's line in a traceback. Inside an exception group, Python draws bars before it.
TRACEBACK_PLACE = (
    r'(?m)^(?P<indent>[ |]{1,40})File "(?P<file>[^"\n]+)", line (?P<line>\d{1,9}), in (?P<function>.+)$'
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    own: bool  # the user's code, not a library's
    text: str = ""  # the masked source line, for the user's code; the collector fills it in

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def short_place(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


class Excerpt(NamedTuple):
    """The lines around one. A viewer reads them from the file; only runs of version 0.1 store them."""

    first_line: int
    lines: tuple[str, ...]


def innermost_own(frames: tuple[Frame, ...]) -> Frame | None:
    return next((frame for frame in reversed(frames) if frame.own), None)


class Stack(NamedTuple):
    rank: int
    pid: int
    worker: bool
    frames: tuple[Frame, ...]  # outermost first
    activity: Activity = "unknown"
    age_seconds: float = 0.0  # above zero where only an older sample could be had

    @property
    def where(self) -> Frame | None:
        return innermost_own(self.frames)


def grouped(stacks: Iterable[Stack]) -> list[list[Stack]]:
    """Processes that are at the same place, doing the same."""
    alike: dict[object, list[Stack]] = {}
    for stack in stacks:
        alike.setdefault((stack.worker, stack.frames, stack.activity), []).append(stack)
    return list(alike.values())


@record(10)
class Stacks(NamedTuple):
    """The stacks of one host's trainers and their workers at one moment."""

    time: float
    reason: Literal["idle", "request", "routine", "last"]
    stacks: tuple[Stack, ...]


# The part of torch that a sample was in. `parallel` is a wrapper's own code, such as DDP's or FSDP's.
TorchPart = Literal["", "module", "backward", "optimizer", "parallel", "collective"]


# The names of calls that stand for everything below them. An import's goes on with the module's.
IMPORT = "import"
COMPILING = "compiling"
COMPILED = "compiled graph"
# The methods through which samples and batches are asked for.
LOADING_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")


class Call(NamedTuple):
    """A library's function on the way down from a line."""

    name: str  # such as `Conv2d.forward` or `torch.save`
    library: str  # its top-level package

    @property
    def is_one_off(self) -> bool:
        """It is work that whichever call comes first has to do."""
        return self.name.partition(" ")[0] in (IMPORT, COMPILING)


LOADER_CALL = Call("DataLoader.__next__", "torch")
# Stands for the lines beyond the most that a run can tell apart.
OTHER_LINES = Frame("<other lines>", 0, "", False)


class Site(NamedTuple):
    """What the sampler counts time against."""

    frame: Frame  # the user's innermost line; a library's where the stack holds none of theirs
    call: str  # the library call beneath it, such as `Image.convert`, or ""
    phase: str
    fetching: bool  # the trainer was waiting for a batch
    worker: bool
    inside: TorchPart = ""
    # Outermost first: below the user's line, or from the top of a stack that holds none of theirs.
    path: tuple[Call, ...] = ()
    transform: str = ""  # the class that was at work on a sample or a batch, such as `GaussianBlur`

    @property
    def line(self) -> "Site":
        """The same without the detail below the call."""
        return self._replace(path=(), transform="") if self.path or self.transform else self


@fact(113)
class SourceText(NamedTuple):
    """Code that has no file, such as a notebook's cell. It goes to the collector, and is never stored."""

    subject: str  # the name that frames have for it
    file: str  # the name that its code objects have
    lines: tuple[str, ...]


@fact(11)
class SiteNumber(NamedTuple):
    """Gives a site the number by which this stream's profile rows name it."""

    subject: int
    site: Site
