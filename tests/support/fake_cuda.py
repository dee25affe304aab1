"""The few calls of `torch.cuda` that watchtrain makes, on a clock that the test moves.

Work runs in order on each stream, and is done only when the clock has passed it. Whatever real CUDA
would punish is noted in `offences`: a sync, a call from another thread or during a capture, a new
context.
"""

import contextlib
import threading
import types

import torch

GIB = 2**30
_SYNCING = {
    "item",
    "__float__",
    "__int__",
    "__index__",
    "__bool__",
    "tolist",
    "cpu",
    "numpy",
    "to",
    "__repr__",
}


class OnCard(torch.Tensor):
    """Holds the value that it will have once the work queued so far is done."""

    cuda_fake = None
    card = 0
    is_cuda, is_cpu = True, False

    def get_device(self):
        return self.card

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        name, fake = getattr(function, "__name__", ""), cls.cuda_fake
        source = next((one for one in arguments if isinstance(one, OnCard)), None)
        if name == "copy_" and not isinstance(arguments[0], OnCard):
            return fake.copy_to_host(*arguments, **options or {})
        if name in _SYNCING:
            fake.offences.append(f"synced by {name}")
        result = super().__torch_function__(function, types, arguments, options)
        if isinstance(result, OnCard) and source is not None:
            result.card = source.card
        return result


class Stream:
    def __init__(self, card):
        self.card, self.busy_until = card, 0.0


class FakeCuda:
    def __init__(self, monkeypatch, cards=2):
        self.now = 0.0
        self.offences = []
        self.initialized = self.capturing = self.failed = False
        self.current = 0
        self.thread = threading.get_ident()
        self.streams = [Stream(card) for card in range(cards)]
        self.contexts = set()
        self.held = [
            {"allocated": 0, "reserved": 0, "peak": 0, "retries": 0, "ooms": 0} for _ in range(cards)
        ]
        self.events = self.stats_read = 0
        self._copies, self._pinned, self._empty = [], set(), torch.empty
        for name, stand_in in {
            "is_initialized": lambda: self.initialized,
            "is_current_stream_capturing": lambda: self.capturing,
            "device_count": lambda: cards,
            "current_device": lambda: self.current,
            "current_stream": lambda card: self.streams[card],
            "device": self._switched_to,
            "Event": lambda enable_timing=False: _Event(self, enable_timing),
            "memory_stats_as_nested_dict": self._stats,
            "get_device_properties": lambda card: types.SimpleNamespace(
                uuid=f"000{card}", total_memory=40 * GIB
            ),
            "get_per_process_memory_fraction": self._fraction,
            **dict.fromkeys(("synchronize", "reset_peak_memory_stats", "mem_get_info"), self._forbidden),
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in, raising=False)  # older releases lack some
        monkeypatch.setattr(torch, "empty", self._allocate)
        monkeypatch.setattr(OnCard, "cuda_fake", self)

    def tensor(self, value, card=0, **options):
        self.initialized = True
        self.contexts.add(card)
        self.held[card].update(
            {name: self.held[card][name] or GIB for name in ("allocated", "reserved", "peak")}
        )
        tensor = torch.as_tensor(value, **options).as_subclass(OnCard)
        tensor.card = card
        return tensor

    def launch(self, seconds, card=0):
        """Queue work, and return when it will be done."""
        stream = self.streams[card]
        stream.busy_until = max(stream.busy_until, self.now) + seconds
        return stream.busy_until

    def advance(self, seconds):
        self.now += seconds
        for done, target, value in self._copies:
            if done <= self.now:
                target.copy_(value)
        self._copies = [copy for copy in self._copies if copy[0] > self.now]

    def copy_to_host(self, target, source, non_blocking=False):
        self.call(source.card)
        if not non_blocking or target.untyped_storage().data_ptr() not in self._pinned:
            self.offences.append("a blocking copy")
        with torch._C.DisableTorchFunctionSubclass():
            if source.dtype != target.dtype or source.is_neg() or source.is_conj():
                self.offences.append("a copy that converts")
            value = source.clone().as_subclass(torch.Tensor)
        target.copy_(value).zero_()  # raises as the real one would, and leaves no value yet
        self._copies.append((self.launch(0.0, source.card), target, value))
        self.advance(0.0)
        return target

    def call(self, card):
        """Any call that reaches the driver."""
        for offence, committed in {
            "called from another thread": threading.get_ident() != self.thread,
            "called during a capture": self.capturing,
            f"made a context on card {card}": card not in self.contexts,
        }.items():
            self.offences += [offence] * committed
        if self.failed:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def _allocate(self, *shape, pin_memory=False, **options):
        tensor = self._empty(*shape, **options)
        if pin_memory:
            self.call(self.current)
            self._pinned.add(tensor.untyped_storage().data_ptr())
        return tensor

    @contextlib.contextmanager
    def _switched_to(self, card):
        self.call(card)
        before, self.current = self.current, card
        try:
            yield
        finally:
            self.current = before

    def _stats(self, card):
        self.stats_read += 1
        held = self.held[card]
        return {
            "allocated_bytes": {"all": {"current": held["allocated"], "peak": held["peak"]}},
            "reserved_bytes": {"all": {"current": held["reserved"], "peak": held["reserved"]}},
            "num_alloc_retries": held["retries"],
            "num_ooms": held["ooms"],
        }

    def _fraction(self, card):
        self.call(card)
        self.current = card  # as some releases of torch do
        return 0.5

    def _forbidden(self, *_):
        self.offences.append("a forbidden call")


class _Event:
    def __init__(self, fake, timing):
        fake.events += 1
        self._fake, self._timing = fake, timing
        self._card = self._done = None

    def record(self, stream):
        self._fake.call(stream.card)
        if self._card not in (None, stream.card):
            raise RuntimeError("Event device does not match recording stream's device")
        self._card, self._done = stream.card, max(stream.busy_until, self._fake.now)

    def query(self):
        self._fake.call(self._card)
        return self._done <= self._fake.now

    def elapsed_time(self, end):
        if not (self._timing and end._timing and self.query() and end.query()):
            raise RuntimeError("Both events must be timed and completed")
        return (end._done - self._done) * 1000
