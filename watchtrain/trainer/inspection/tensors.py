"""Reads tensors so that the script's subclasses and modes do not see it, and no GPU is waited for."""

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

from watchtrain.trainer.inspection import objects

Shapes = tuple[Any, ...]

# Enough for a batch's inputs, labels and masks, in a tuple of dicts.
_MAX_TENSORS = 8
_MAX_PARTS = 16
_MAX_DEPTH = 3
# Few enough for torch to add them up on the calling thread, in microseconds.
_MAX_SUMMED_VALUES = 4096


def without_overrides() -> contextlib.AbstractContextManager[Any]:
    """Within this, no `__torch_function__` of a subclass or a mode is run."""
    torch = sys.modules.get("torch")
    return torch._C.DisableTorchFunction() if torch and hasattr(torch, "Tensor") else contextlib.nullcontext()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For operations of our own on plain tensors: no dispatch mode sees them, and they build no graph."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def plain(tensor: Any) -> Any:
    """The tensor that holds these values, or None: a shard or a fake one has no values of its own."""
    if not tensor._python_dispatch:
        return None if tensor.is_meta else tensor
    if objects.class_name(type(tensor)) == "DTensor" and all(p.is_replicate() for p in tensor.placements):
        return plain(tensor._local_tensor)
    return None


def number_in(tensor: Any) -> Any:
    """The value of a plain tensor of one element that lies on the CPU."""
    native = sys.modules["torch"]._C
    if not native._len_torch_dispatch_stack():
        return native.TensorBase.item(tensor)
    with native._DisableTorchDispatch():
        return native.TensorBase.item(tensor)


def quick_number(value: Any) -> float | None:
    """The usual loss on the CPU, in the fewest operations. None for anything else, or under a mode."""
    torch: Any = sys.modules.get("torch")
    if type(value) is not getattr(torch, "Tensor", None) or torch._C._has_torch_function_unary(value):
        return None
    if not value.is_cpu or torch._C._len_torch_dispatch_stack():
        return None
    try:
        number = value.item()
    except RuntimeError:  # it is no single number
        return None
    return number if type(number) is float else None


def weighted_copy(tensor: Any, weight: Any = 1.0) -> Any:
    """A one-element tensor times a weight: a float, a new tensor on its GPU, or None if it has no value."""
    with without_overrides():
        tensor = plain(tensor)
        weight = weight if type(weight) is float else plain(weight)
        if tensor is None or weight is None or tensor.numel() != 1 or tensor.is_complex():
            return None
        if tensor.is_cpu:
            return number_in(tensor) * (weight if type(weight) is float else number_in(weight))
        with unobserved():
            return (tensor.detach().float() * weight).reshape(())


def value_of(tensor: Any) -> Any:
    """As `weighted_copy`, but a GPU's tensor is not copied: for those that nothing changes afterwards."""
    tensor = plain(tensor)
    if tensor is None or tensor.numel() != 1 or is_capturing(tensor):
        return None
    if tensor.is_cpu:
        return float(number_in(tensor))
    with unobserved():
        return tensor.detach()


def add(first: Any, second: Any) -> Any:
    """Of two values that `weighted_copy` has given."""
    if type(first) is float and type(second) is float:
        return first + second
    with unobserved():
        return first + _beside(second, first)


def divide(first: Any, second: Any) -> Any:
    """The same; None for a division by zero."""
    if type(second) is float and not second:
        return None
    if type(first) is float and type(second) is float:
        return first / second
    with unobserved():
        return first / _beside(second, first)


def norm_of(norms: list[Any]) -> Any:
    """Of values that `value_of` has given."""
    if len(norms) == 1:
        return norms[0]
    if all(type(norm) is float for norm in norms):
        return math.hypot(*norms)
    on_gpu = [norm for norm in norms if type(norm) is not float]
    with unobserved():
        return sys.modules["torch"].stack([_beside(norm, on_gpu[0]) for norm in on_gpu]).norm()


def _beside(value: Any, other: Any) -> Any:
    if type(value) is float or type(other) is float:
        return value
    return value.to(other.device, non_blocking=True)


def checksum(tensor: Any) -> Any:
    """Of a tensor's first values, as `weighted_copy` gives a number; None if they cannot be read."""
    torch = sys.modules["torch"]
    with unobserved():
        if tensor._python_dispatch or tensor.is_meta or tensor.is_nested or is_capturing(tensor):
            return None
        if tensor.layout is not torch.strided or tensor.is_complex() or tensor.is_quantized:
            return None
        if not tensor.untyped_storage().nbytes():  # FSDP frees a weight's memory between uses
            return None
        while tensor.numel() > _MAX_SUMMED_VALUES:
            rows = _MAX_SUMMED_VALUES * tensor.size(0) // tensor.numel()
            tensor = tensor[:rows] if rows else tensor[0]
        return weighted_copy(tensor.float().abs().sum())


def is_tracing() -> bool:
    """With fake tensors or proxies, as in export, nothing is being trained."""
    native = sys.modules["torch"]._C
    if not native._len_torch_dispatch_stack():
        return False
    keys = native._TorchDispatchModeKey
    return any(native._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY))


def is_capturing(tensor: Any) -> bool:
    """Whether work on this tensor would become part of a CUDA graph."""
    return bool(tensor.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing())


def tensors_in(batch: Any) -> list[Any]:
    """The first few tensors in a tuple, a dict or an object, however nested."""
    torch = sys.modules["torch"]
    return _arrays_in(batch, torch.Tensor, (str, int, float, type, torch.nn.Module), _MAX_DEPTH)


def leading_size(batch: Any) -> int:
    """Of the first tensor or NumPy array in a batch; zero if there is none."""
    if "torch" in sys.modules and (found := tensors_in(batch)):
        with without_overrides():
            shapes = shapes_of(found)
    else:
        array = getattr(sys.modules.get("numpy"), "ndarray", ())
        shapes = tuple(found.shape for found in _arrays_in(batch, array, (str, type), _MAX_DEPTH))
    return next((shape[0] for shape in shapes if shape), 0)


def _arrays_in(batch: Any, array: Any, opaque: tuple[type, ...], depth: int) -> list[Any]:
    kind = type(batch)
    parts: Any
    if depth and (kind is list or kind is tuple):
        parts = batch
    elif issubclass(kind, array):
        return [batch]
    elif not depth or issubclass(kind, opaque):
        return []
    elif issubclass(kind, list):
        parts = list.__iter__(batch)
    elif issubclass(kind, tuple):
        parts = tuple.__iter__(batch)
    else:
        parts = dict.values(batch if issubclass(kind, dict) else objects.instance_dict(batch))
    found = []
    for part in itertools.islice(parts, _MAX_PARTS):
        if type(part) is array:
            found.append(part)
        else:
            found += _arrays_in(part, array, opaque, depth - 1)
        if len(found) >= _MAX_TENSORS:
            break
    return found


def shapes_of(tensors: list[Any]) -> Shapes:
    return tuple([tensor.shape for tensor in tensors if not tensor.is_nested])


def rows_of(shapes: Shapes) -> int:
    """How many samples a model's inputs have. One without a batch dimension is a single sample."""
    if not shapes or len(shapes[0]) < 2:
        return 1
    rows, columns = shapes[0][:2]
    # Where time comes first, a recurrent state or a second sequence shares only the second size.
    for other in shapes[1:]:
        if len(other) == 3 and other[0] != rows and other[1] == columns != other[2]:
            return int(columns)
    return int(rows)


def size_of(tensors: list[Any]) -> int:
    return sum([tensor.numel() * tensor.element_size() for tensor in tensors])


def shapes_text(shapes: Shapes) -> str:
    return ", ".join("×".join(map(str, shape)) for shape in shapes if shape)
