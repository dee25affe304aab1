"""What the training side sees of the script itself. Channels 40 to 79."""

from typing import Literal, NamedTuple

from watchtrain.records.registry import fact
from watchtrain.records.stacks import Frame


@fact(40)
class Loader(NamedTuple):
    """A DataLoader's settings."""

    rank: int
    subject: str  # tells a run's loaders apart
    phase: str
    batches: int | None
    batch_size: int | None
    num_workers: int
    pin_memory: bool
    persistent_workers: bool
    prefetch_factor: int | None
    dataset: str  # its class name
    where: Frame | None = None  # the loop that reads it


@fact(41)
class LargestBatch(NamedTuple):
    """The largest training batch so far, beside the usual one."""

    rank: int
    shape: str  # such as "32×3×224×224, 32"
    size_bytes: int
    usual_bytes: int
    step: int


@fact(42)
class BatchShape(NamedTuple):
    """The first batch of a phase."""

    rank: int
    subject: str  # the phase
    shape: str


@fact(43)
class Objectives(NamedTuple):
    """How many losses a step minimises, each with its own optimizer, as in a GAN."""

    rank: int
    losses: int


@fact(44)
class Leak(NamedTuple):
    """A variable that holds more with every step."""

    rank: int
    subject: str  # the holder, by the name under which it was found
    holds: Literal["graphs", "tensors", "arrays", "chain"]  # a chain is one tensor whose graph grows
    worker: bool  # a worker knows no steps, so its rates are for a second
    items: int  # 0 for a chain
    items_per_step: float
    bytes_per_step: float  # without what the graphs hold, which cannot be known
    nodes_per_step: float  # of autograd graphs
    device: str
    step: int | None
    where: Frame | None = None  # the line that adds to it
    written: str = ""  # the holder as that line has it
    active: bool = True


@fact(45)
class SkippedBackward(NamedTuple):
    rank: int
    holders: tuple[str, ...]  # the variables that kept the skipped batch's graph
    step: int
    where: Frame | None = None


@fact(46)
class ValidationWithGrad(NamedTuple):
    rank: int
    step: int
    where: Frame | None = None
    active: bool = True


@fact(47)
class ValidationInTrainMode(NamedTuple):
    rank: int
    model: str  # its class name
    normalizing_layers: int  # that update running statistics
    dropout_layers: int
    step: int
    where: Frame | None = None
    active: bool = True


IdleCause = Literal[
    "never steps",
    "rarely steps",
    "other parameters",
    "some other parameters",
    "cleared",
    "detached",
    "zero rate",
]


@fact(48)
class IdleOptimizer(NamedTuple):
    """Why backward passes do not change the model."""

    rank: int
    cause: IdleCause
    optimizer: str  # its class name
    step: int  # of the onset
    where: Frame | None = None
    parameters: tuple[str, ...] = ()  # the names of some that get gradients and no update
    active: bool = True


@fact(49)
class NewShapes(NamedTuple):
    """What the latest training batches of a shape not seen before have cost."""

    rank: int
    cause: Literal["cudnn.benchmark", "torch.compile"]
    shapes: int  # different ones so far
    examples: tuple[str, ...]
    lost_seconds: float | None  # None if nearly all shapes are new, so that there is nothing to compare with
    lost_share: float | None  # of those steps' time
    step: int
    where: Frame | None = None
    active: bool = True


@fact(50)
class Hooked(NamedTuple):
    """The hooks follow this rank's loop, so its mistakes are looked for."""

    rank: int


@fact(51)
class OptimizerBuilt(NamedTuple):
    """The optimizer whose learning rate is the `lr` column."""

    rank: int
    optimizer: str  # its class name
    where: Frame | None = None
