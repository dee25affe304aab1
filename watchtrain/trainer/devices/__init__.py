"""Readings from accelerators, taken without a sync.

CUDA is called only on the training thread, since a query from another one can abort a graph's
capture, and only for GPUs on which torch already holds memory, so that no context is created.
"""

import contextlib
import sys
import threading
import time
from typing import Any

from watchtrain.trainer.devices.allocator import Allocator
from watchtrain.trainer.devices.fetch_timer import FetchTimer
from watchtrain.trainer.devices.values import CudaValues, Deliver, PromisedValues
from watchtrain.trainer.events import Listener
from watchtrain.trainer.faults import warn_once
from watchtrain.trainer.transport.outbox import Outbox

_CLOSING_POLL_SECONDS = 0.001


class Devices(Listener):
    subject = "the readings from the GPU"

    def __init__(self, outbox: Outbox) -> None:
        self.active = False  # while True, the recorder tells it of every fetch
        self._outbox = outbox
        self._thread = threading.get_ident()
        self._cuda: Any = None  # torch's module, once the script has started CUDA
        self._allocator: Allocator | None = None
        self._timer: FetchTimer | None = None
        self._cuda_values: dict[int, CudaValues] = {}  # by GPU
        self._promised = PromisedValues()

    def holds(self, value: Any) -> bool:
        """Whether reading this value now could make the host wait for a device."""
        on_cpu = getattr(value, "is_cpu", None)
        if on_cpu is not None:
            return on_cpu is False
        is_jax = hasattr(type(value), "copy_to_host_async")
        is_cupy = hasattr(type(value), "__cuda_array_interface__")
        place = getattr(value, "device", None)
        return is_jax or is_cupy or (isinstance(place, str) and "GPU" in place)  # as TensorFlow names it

    def read_later(self, value: Any, deliver: Deliver) -> None:
        """Raises, with the reason, if that cannot be done."""
        if threading.get_ident() != self._thread:
            raise ValueError("it lies on a device, which only the thread that makes the steps may read")
        if getattr(value, "is_cuda", False):
            self._read_from_cuda(sys.modules["torch"], value, deliver)
        elif getattr(value, "is_mps", False):
            self._promised.add_mps(sys.modules["torch"], value, deliver)
        elif hasattr(value, "copy_to_host_async"):
            self._promised.add_jax(value, deliver)
        else:
            place = getattr(value, "device", "a device")
            raise TypeError(f"it lies on {place}, where reading it would hold up training; pass a number")

    def on_tick(self, now: float) -> None:
        self._thread = threading.get_ident()
        self._promised.collect()
        allocator = self._started_allocator()
        if allocator is None or self._cuda.is_current_stream_capturing():
            return
        allocator.poll(now)
        for values in self._cuda_values.values():
            values.collect()
        if self._timer is None and allocator.gpus:
            current = self._cuda.current_device()
            index = current if current in allocator.gpus else min(allocator.gpus)
            self._timer = FetchTimer(self._cuda, index, self._outbox)
        if self._timer:
            self._timer.poll(now)
            self.active = self._timer.in_burst

    def fetch_began(self) -> None:
        """The training loop starts to wait for a batch."""
        self._mark_fetch(begins=True)

    def fetch_ended(self) -> None:
        """The batch has come."""
        self._mark_fetch(begins=False)

    def phase_changed(self) -> None:
        """May be called from any thread."""
        if self._timer:
            self._timer.break_off()

    def close(self, seconds: float) -> None:
        """Deliver what becomes ready within that time. May be called from any thread."""
        self.active = False
        if threading.get_ident() != self._thread and self._thread in sys._current_frames():
            return
        queues: list[CudaValues | PromisedValues] = [self._promised, *self._cuda_values.values()]
        deadline = time.monotonic() + seconds
        with contextlib.suppress(RuntimeError):  # after a fault on the GPU, which the script has met too
            if allocator := self._started_allocator():
                if self._cuda.is_current_stream_capturing():
                    return
                allocator.read(self._outbox.now(), search=True)
            while True:
                for queue in queues:
                    queue.collect()
                if time.monotonic() >= deadline or not any(queue.waiting for queue in queues):
                    break
                time.sleep(_CLOSING_POLL_SECONDS)
            if left := sum(len(queue.waiting) for queue in queues):
                warn_once(
                    "last values", f"the device was still busy, so the last values ({left}) are left out"
                )
            if self._timer:
                self._timer.collect()

    def _started_allocator(self) -> Allocator | None:
        if self._allocator is None:
            cuda: Any = sys.modules.get("torch.cuda")
            if hasattr(cuda, "is_initialized") and cuda.is_initialized():
                self._cuda = cuda
                self._allocator = Allocator(cuda, self._outbox)
        return self._allocator

    def _read_from_cuda(self, torch: Any, tensor: Any, deliver: Deliver) -> None:
        if torch.cuda.is_current_stream_capturing():
            raise ValueError("it was logged while a CUDA graph was captured, when it has no value yet")
        if placements := getattr(tensor, "placements", None):  # a DTensor
            if not all(placement.is_replicate() for placement in placements):
                raise ValueError("it is spread over several ranks; pass its full_tensor()")
            tensor = tensor.detach().to_local()
        index = tensor.get_device()
        if index not in self._cuda_values:
            self._cuda_values[index] = CudaValues(torch, index)
        self._cuda_values[index].add(tensor, deliver)

    def _mark_fetch(self, *, begins: bool) -> None:
        timer = self._timer
        if timer is None:
            return
        try:
            if self._cuda.is_current_stream_capturing():
                timer.break_off()
            elif begins:
                timer.fetch_began()
            else:
                timer.fetch_ended()
            self.active = timer.in_burst
        except RuntimeError:  # the GPU has failed, as the script's next call will tell it
            self.active = False
