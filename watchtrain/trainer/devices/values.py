"""Values on their way from a device to the host, in the order in which they were logged."""

import ctypes
from collections import deque
from collections.abc import Callable
from typing import Any

from watchtrain.trainer.faults import warn_once

Deliver = Callable[[float], None]

MAX_WAITING_VALUES = 8192
# A loop of very short steps reuses its slots, rather than making more until the next poll.
_AMPLE_SLOTS = 256
_SLOT_BYTES = 16  # the widest dtype


def never_freed(resource: Any) -> Any:
    """For CUDA events and pinned memory, which are reused instead.

    Freeing one calls CUDA from whichever thread collects it. In a forked loader worker, or at exit after
    a device-side assert, that call fails inside a destructor, which aborts the process.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


class _Slot:
    """Pinned memory for one value, and the event that tells when the value is there."""

    __slots__ = ("event", "memory", "views")

    def __init__(self, memory: Any, event: Any) -> None:
        self.memory = memory
        self.event = event
        self.views: dict[Any, Any] = {}  # by dtype


class CudaValues:
    """One GPU's. A copy in the value's own dtype needs no kernel and no memory on the GPU."""

    def __init__(self, torch: Any, index: int) -> None:
        self._torch = torch
        self._index = index
        self._free: list[_Slot] = []
        self._made = 0
        self.waiting: deque[tuple[_Slot, Any, Deliver]] = deque()
        # Pinning needs a context, and this GPU has one. An inference tensor could not be written later.
        with torch.cuda.device(index), torch.inference_mode(False):
            shape = MAX_WAITING_VALUES, _SLOT_BYTES
            self._memory = never_freed(torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True))

    def add(self, tensor: Any, deliver: Deliver) -> None:
        """The copy joins the current stream, ahead of any later change to the tensor."""
        source = tensor.detach()
        if source.dim():
            source = source.reshape(())
        if source.is_neg() or source.is_conj():  # torch would apply these on the host, before the value came
            source = source.resolve_neg().resolve_conj()
        if not self._free:
            self._free_a_slot()
        slot = self._free[-1]
        view = slot.views.get(source.dtype)
        if view is None:
            with self._torch.inference_mode(False):
                view = slot.memory.view(source.dtype)[0]
            slot.views[source.dtype] = view
        view.copy_(source, True)
        slot.event.record(self._torch.cuda.current_stream(self._index))
        self.waiting.append((self._free.pop(), view, deliver))

    def collect(self) -> None:
        waiting = self.waiting
        while waiting and waiting[0][0].event.query():
            slot, view, deliver = waiting.popleft()
            self._free.append(slot)
            _hand_over(view.item(), deliver)

    def _free_a_slot(self) -> None:
        if self._made >= _AMPLE_SLOTS:
            self.collect()
        if not self._free:
            _check_room(self._made)
            with self._torch.inference_mode(False):
                self._free.append(_Slot(self._memory[self._made], never_freed(self._torch.cuda.Event())))
            self._made += 1


class PromisedValues:
    """Those whose library can copy them in the background, and tell when they are ready."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Callable[[], bool], Any, Deliver]] = deque()

    def add_mps(self, torch: Any, tensor: Any, deliver: Deliver) -> None:
        self._make_room()
        copy = tensor.detach().to("cpu", non_blocking=True)
        event = torch.mps.Event()
        event.record()
        self.waiting.append((event.query, copy, deliver))

    def add_jax(self, array: Any, deliver: Deliver) -> None:
        self._make_room()
        array.copy_to_host_async()
        self.waiting.append((lambda: array.is_deleted() or array.is_ready(), array, deliver))

    def collect(self) -> None:
        while self.waiting and self.waiting[0][0]():
            _, value, deliver = self.waiting.popleft()
            try:
                number = value.item()
            except RuntimeError as error:  # as for a JAX array that was donated meanwhile
                warn_once("late value", f"a value is left out, as it could no longer be read: {error}")
            else:
                _hand_over(number, deliver)

    def _make_room(self) -> None:
        self.collect()
        _check_room(len(self.waiting))


def _check_room(waiting: int) -> None:
    if waiting >= MAX_WAITING_VALUES:
        raise ValueError(f"{MAX_WAITING_VALUES:,} values already wait for the device, which is the limit")


def _hand_over(number: complex, deliver: Deliver) -> None:
    if number.imag:
        warn_once("imaginary", "a value from the GPU is left out: it has an imaginary part")
    else:
        deliver(float(number.real))
