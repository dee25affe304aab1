"""What the probes measure in the script. The rules decide what it means.

These use channels 40 to 79. Stored runs have other records on 44, 48 and 49, so those stay unused.
"""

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


@fact(45)
class SkippedBackward(NamedTuple):
    """A graph that no backward pass used was still held when the next one was built."""

    rank: int
    holders: tuple[str, ...]  # the variables that kept the skipped batch's graph
    step: int
    where: Frame | None = None  # the forward pass that followed


@fact(46)
class ValidationWithGrad(NamedTuple):
    """An evaluation has built graphs that nothing used."""

    rank: int
    step: int
    where: Frame | None = None
    active: bool = True


@fact(47)
class ValidationInTrainMode(NamedTuple):
    """The trained model has run in train mode on held-out data, once for each batch."""

    rank: int
    model: str  # its class name
    normalizing_layers: int  # that update running statistics
    dropout_layers: int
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


@fact(52)
class OptimizerUse(NamedTuple):
    """What becomes of the gradients that the backward passes compute."""

    rank: int
    optimizer: str  # its class name; "" if none has been built
    step: int = 0
    has_updated: bool = False
    starved_updates: int = 0  # the latest in a row at which none of its parameters had a gradient
    # For the latest updates that came after a pass: how many batches' gradients had been cleared unused.
    discarded_batches: tuple[int, ...] = ()
    # These three are looked at only while it does not step, or steps without gradients.
    unchanged_backwards: int = 0  # across so many backward passes, the weights' checksums stayed the same
    reaches_weights: bool = True  # the loss's graph does
    gets_gradients: bool = True  # its parameters have some just after a backward pass
    # Weights that get gradients and are in no optimizer, and what may explain them.
    left_out: tuple[str, ...] = ()
    holds_replaced_layer: bool = False  # it holds an unused weight of the same shape as one of them
    has_twin: bool = False  # every optimizer holds the same weights
    built_at: Frame | None = None
    backward_at: Frame | None = None
    update_at: Frame | None = None


@fact(53)
class ShapeCosts(NamedTuple):
    """The latest steps, while some have input shapes that torch.compile or cuDNN had not seen."""

    rank: int
    step: int
    shapes: int  # different ones so far
    examples: tuple[str, ...]
    cudnn_tunes: bool  # cudnn.benchmark is on, for a model with convolutions
    steps: int
    seconds: float
    new_steps: int  # those of the steps that had a new shape
    new_seconds: float
    compiled_steps: int  # those of the new ones that ran the compiler
    compile_seconds: float
    where: Frame | None = None


# A library's object is taken for a meter if the script can hand it values through one of these.
METER_METHODS = ("update", "add")


@fact(54)
class VariableGrowth(NamedTuple):
    """A variable that held more at the latest look than at the one before."""

    rank: int
    subject: str  # the name under which it was found, such as `trainer.history['loss']`
    time: float
    kind: str  # "list", "dict", "deque", "set", "tensor" or "array"
    holds: Literal["graphs", "tensors", "arrays", "chain"]  # a chain is one tensor whose graph grows
    files: tuple[str, ...]  # of the user's code that may add to it
    device: str
    # A worker knows no steps. Its `step` is None, and its rates are for a second.
    step: int | None
    nodes_per_step: float = 0.0  # of autograd graphs
    steps_reached: float = 0.0  # by its graphs, at each of the last two looks
    size: int = 0  # items, or a tensor's elements
    item_bytes: float = 0.0  # without what graphs hold, which cannot be known
    items_per_step: float = 0.0  # over the last few looks
    has_shrunk: bool = False
    # Since it last shrank.
    looks: int = 0
    seconds: float = 0.0
    mean_items_per_step: float = 0.0
    first_step: int = 0
    previous_step: int = 0  # of the look before the latest


@fact(55)
class VariableUse(NamedTuple):
    """What the source says about a variable that grows. The collector works it out."""

    rank: int
    subject: str
    where: Frame | None = None  # the line that adds to it
    written: str = ""  # the variable as that line has it
    is_trimmed: bool = False  # items are taken out of it
    is_capped: bool = False  # it is added to only while something stays below a limit
    is_looked_up: bool = False  # by key, as a cache is
    is_emptied: bool = False  # it starts afresh, as with each epoch
    is_conditional: bool = False  # it is added to under a condition that may cease to hold
    # For a meter that takes other values too, `where` is the call that hands it this one.
    passed: str = ""  # the argument, as that line has it
    passed_key: str = ""  # such as `'loss'`, if the argument stands for several values


@fact(70)
class ValidationLossUnknown(NamedTuple):
    """The hooks have seen an evaluation, and could not be sure of its loss."""

    rank: int
    reason: str  # "no loss", "other loss", "several sets" or "training data"


@fact(56)
class SkipLine(NamedTuple):
    """The `continue` behind a `SkippedBackward`, or else its own line. The collector works it out."""

    rank: int
    where: Frame | None
