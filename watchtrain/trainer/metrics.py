"""From whatever users log to rows of floats."""

import functools
import itertools
import numbers
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from watchtrain.records import tables
from watchtrain.trainer.devices import Devices
from watchtrain.trainer.faults import raise_if_from_signal_handler, warn_once
from watchtrain.trainer.inspection import tensors
from watchtrain.trainer.transport.outbox import Outbox, RowFormat

# Each different set of names needs a layout. Beyond these, values are sent one by one.
_MAX_NAME_SETS = 2048
# A device that fails never delivers.
_MAX_AWAITED = 16_384

Deliver = Callable[[str, float], None]


class Metrics:
    def __init__(self, outbox: Outbox, devices: Devices) -> None:
        self._outbox = outbox
        self._devices = devices
        self.names: set[str] = set()
        self._step_formats: dict[tuple[str, ...], RowFormat] = {}
        self._value_formats: dict[tuple[str, ...], RowFormat] = {}
        self._order = itertools.count()
        self._awaited: OrderedDict[tuple[float, str], Deliver] = OrderedDict()

    def add_step(self, time: float, step: int, seconds: float, wait: float, values: dict[str, Any]) -> None:
        row = self._step_formats.get(tuple(values))
        if row is not None:
            for value in values.values():
                if type(value) is not float:
                    break
            else:
                self._outbox.append(row.struct.pack(time, step, seconds, wait, *values.values(), row.mark))
                return
        ready, later = self._sorted(values)
        names = tuple(ready)
        if names and names not in self._step_formats and len(self._step_formats) >= _MAX_NAME_SETS:
            self.add_step(time, step, seconds, wait, {})
            self._add_ready(time, step, ready)
        else:
            if names not in self._step_formats:
                self._step_formats[names] = self._outbox.row_format(
                    tables.STEPS, "", tables.STEP_COLUMNS + names
                )
            row = self._step_formats[names]
            self._outbox.append(row.struct.pack(time, step, seconds, wait, *ready.values(), row.mark))
        if later:
            self._attach_later(time, step, later)

    def add_values(self, time: float, step: int, values: Mapping[str, Any]) -> None:
        """Attach values to the step that ended at `time`."""
        ready, later = self._sorted(values)
        if ready:
            self._add_ready(time, step, ready)
        if later:
            self._attach_later(time, step, later)

    def add_value(self, time: float, step: int, name: str, value: float) -> None:
        self._add_ready(time, step, {name: value})

    def read(self, values: Mapping[str, Any], deliver: Deliver) -> None:
        """Hand each usable value to `deliver` as a float, now or when its device has it ready."""
        ready, later = self._sorted(values)
        for name, value in ready.items():
            deliver(name, value)
        self._read_later(later, deliver)

    def _add_ready(self, time: float, step: int, ready: dict[str, float]) -> None:
        names = tuple(ready)
        for name in names if self._awaited else ():
            self._awaited.pop((time, name), None)
        row = self._value_formats.get(names)
        if row is None:
            if len(names) > 1 and len(self._value_formats) >= _MAX_NAME_SETS:
                for name, value in ready.items():
                    self.add_value(time, step, name, value)
                return
            row = self._outbox.row_format(tables.VALUES, "", tables.VALUE_COLUMNS + names)
            self._value_formats[names] = row
        self._outbox.append(row.struct.pack(time, step, next(self._order), *ready.values(), row.mark))

    def _attach_later(self, time: float, step: int, values: dict[str, Any]) -> None:
        """A value that arrives late must not replace one that was logged after it."""

        def deliver(name: str, value: float) -> None:
            if self._awaited.get((time, name)) is deliver:
                self.add_value(time, step, name, value)

        for name in values:
            self._awaited[time, name] = deliver
        while len(self._awaited) > _MAX_AWAITED:
            self._awaited.popitem(last=False)
        self._read_later(values, deliver)

    def _read_later(self, values: dict[str, Any], deliver: Deliver) -> None:
        for name, value in values.items():
            try:
                with tensors.without_overrides():
                    self._devices.read_later(value, functools.partial(deliver, name))
            except Exception as error:
                _refuse(name, error)

    def _sorted(self, values: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, Any]]:
        """The values that can be read at once, and those that lie on an accelerator."""
        ready = {}
        later = {}
        for name, value in values.items():
            if value is None or (name not in self.names and not self._admit(name)):
                continue
            try:
                number = value if type(value) is float else self._to_float(value)
            except Exception as error:
                _refuse(name, error)
                continue
            if number is None:
                later[name] = value
            else:
                ready[name] = number
        return ready, later

    def _to_float(self, value: Any) -> float | None:
        if isinstance(value, (int, float)):
            return float(value)
        if tensors.is_tensor(value):
            with tensors.without_overrides():
                _check_count(value.numel())
                if not value.is_cpu:
                    return None
                if (value := tensors.plain(value)) is None:
                    raise ValueError("it is a shard or a fake tensor, with no value of its own")
                value = tensors.number_in(value)
            if type(value) is float:
                return value
        else:
            _check_count(getattr(value, "size", 1))
            if self._devices.holds(value):
                return None
            if hasattr(value, "item") or hasattr(value, "numpy"):
                value = (value if hasattr(value, "item") else value.numpy()).item()
        if isinstance(value, complex):
            if value.imag:
                raise ValueError("it has an imaginary part")
            return value.real
        if not isinstance(value, numbers.Number):
            raise TypeError(f"it is a {type(value).__name__}, not a number")
        return float(value)  # type: ignore[arg-type]

    def _admit(self, name: object) -> bool:
        if not isinstance(name, str) or not 0 < len(name) <= tables.MAX_NAME_LENGTH:
            shown = repr(name)[:60]
            limit = tables.MAX_NAME_LENGTH
            warn_once(shown, f"the metric {shown} is left out: a name is text of 1 to {limit} characters")
            return False
        if len(self.names) >= tables.MAX_METRICS:
            limit = tables.MAX_METRICS
            warn_once(
                "metrics", f"the metric {name!r} and later new ones are left out: the limit is {limit:,}"
            )
            return False
        self.names.add(name)
        return True


def _check_count(count: Any) -> None:
    if count != 1 and isinstance(count, int):
        raise ValueError(f"it has {count:,} elements, not one")


def _refuse(name: str, error: Exception) -> None:
    raise_if_from_signal_handler(error)
    reason = str(error).partition("\n")[0]
    warn_once(f"metric {name}", f"a value of the metric {name!r} is left out: {reason}")


class Average:
    """The means over one validation pass. Values that arrive after its end bring them up to date."""

    def __init__(self, metrics: Metrics, prefix: str, time: float, step: int) -> None:
        self.prefix = prefix
        self.time = time
        self._metrics = metrics
        self._step = step
        self._sums: dict[str, tuple[float, int]] = {}  # with their weights
        self._open = True

    def add(self, values: Mapping[str, Any], samples: int) -> None:
        """`samples` is the size of their batch, or zero if that is not known."""
        self._open = True
        named = {
            name if name.startswith(self.prefix) else self.prefix + name: v for name, v in values.items()
        }
        self._metrics.read(named, functools.partial(self._deliver, samples or 1))

    def close(self) -> None:
        if self._open:
            self._open = False
            for name, (total, count) in self._sums.items():
                self._metrics.add_value(self.time, self._step, name, total / count)

    def _deliver(self, weight: int, name: str, value: float) -> None:
        total, count = self._sums.get(name, (0.0, 0))
        total += value * weight
        count += weight
        self._sums[name] = total, count
        if not self._open:
            self._metrics.add_value(self.time, self._step, name, total / count)
