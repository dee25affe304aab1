"""The back end for NVIDIA's management library.

Several packages install a module named `pynvml`, so the one that is found may be old or broken. Any
call may also be unsupported, refused, or missing from the driver.
"""

import contextlib
import functools
import importlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from watchtrain.collector.sensors.gpu_backend import Device, Unavailable

VISIBILITY_VARIABLE = "CUDA_VISIBLE_DEVICES"

# From nvml.h, since old bindings lack some of these names.
_MIG_ENABLED = 1
_TEMPERATURE_OF_DIE = 0
_CLOCK_OF_SM = 1
_MEMORY_V2 = 0x02000028
_ERROR_NO_LIBRARY = 12
_ERROR_GPU_LOST = 15
_REASONS = {
    4: "This user may not read the GPUs",
    9: "The NVIDIA driver is not loaded",
    _ERROR_NO_LIBRARY: "No NVIDIA driver is installed",
    13: "The pynvml module does not match the NVIDIA driver: uninstall pynvml, then reinstall nvidia-ml-py",
    18: "The NVIDIA driver and its library differ in version",
}


class NvidiaDevice:
    """A GPU, or a MIG instance of one, which has memory and processes of its own and shares the rest."""

    def __init__(self, binding: Any, number: int, handle: Any, board: "NvidiaDevice | None" = None) -> None:
        self.number = number
        self.board: NvidiaDevice = board or self
        self.lost = False
        self._binding = binding
        self._handle = handle
        self.uuid: str = self._ask("nvmlDeviceGetUUID") or f"GPU-{number}"
        self.model: str = self._ask("nvmlDeviceGetName") or "NVIDIA GPU"

    def instances(self) -> Iterator["NvidiaDevice"]:
        mode = self._ask("nvmlDeviceGetMigMode")
        if mode and mode[0] == _MIG_ENABLED:
            for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount") or 0):
                if handle := self._ask("nvmlDeviceGetMigDeviceHandleByIndex", index):
                    yield NvidiaDevice(self._binding, self.number, handle, self)

    def processes(self) -> dict[int, int | None] | None:
        listed = self._ask("nvmlDeviceGetComputeRunningProcesses")
        return None if listed is None else {one.pid: one.usedGpuMemory for one in listed}

    def read(self) -> dict[str, float | None]:
        board = self.board
        self.lost = False
        board.lost = False
        use = self._ask("nvmlDeviceGetUtilizationRates")
        # The older call counts the driver's own reserve as used.
        memory = self._ask("nvmlDeviceGetMemoryInfo", _MEMORY_V2) or self._ask("nvmlDeviceGetMemoryInfo")
        reasons = board._ask("nvmlDeviceGetCurrentClocksEventReasons")
        if reasons is None:
            reasons = board._ask("nvmlDeviceGetCurrentClocksThrottleReasons")
        return {
            "utilization": use.gpu / 100 if use else None,
            "memory_bytes": memory.used if memory else None,
            "memory_limit_bytes": memory.used + memory.free if memory else None,
            "power_watts": _watts(board._ask("nvmlDeviceGetPowerUsage")),
            "temperature_celsius": board._ask("nvmlDeviceGetTemperatureV", _TEMPERATURE_OF_DIE)
            or board._ask("nvmlDeviceGetTemperature", _TEMPERATURE_OF_DIE),
            "throttle_reasons": reasons,
            "clock_megahertz": board._ask("nvmlDeviceGetClockInfo", _CLOCK_OF_SM),
            **board._ratings,
        }

    @functools.cached_property
    def _ratings(self) -> dict[str, float | None]:
        return {
            "power_limit_watts": _watts(self._ask("nvmlDeviceGetEnforcedPowerLimit")),
            "clock_limit_megahertz": self._ask("nvmlDeviceGetMaxClockInfo", _CLOCK_OF_SM),
        }

    def _ask(self, function: str, *arguments: Any) -> Any:
        """None if it fails: releases of the binding differ in functions, arguments and exceptions."""
        try:
            answer = getattr(self._binding, function)(self._handle, *arguments)
        except Exception as error:
            self.lost |= _error_code(error) == _ERROR_GPU_LOST
            return None
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def find_devices() -> list[NvidiaDevice]:
    """In NVML's order, that of the PCI bus. A GPU that is split by MIG gives its instances."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a deprecation warning would go to the job's log
            binding = importlib.import_module("pynvml")
        binding.nvmlInit()
        count = binding.nvmlDeviceGetCount()
    except (Exception, SystemExit) as error:
        raise _explain(error) from error
    devices: list[NvidiaDevice] = []
    for number in range(count):
        with contextlib.suppress(binding.NVMLError):  # another job's, or lost
            board = NvidiaDevice(binding, number, binding.nvmlDeviceGetHandleByIndex(number))
            devices += list(board.instances()) or [board]
    if not devices:
        raise Unavailable("The NVIDIA driver offers this job no GPU")
    return devices


def visible_devices(devices: Sequence[Device], environment: Mapping[str, str]) -> Sequence[Device]:
    """Those that CUDA would offer the run; all of them where its numbering cannot be known."""
    setting = environment.get(VISIBILITY_VARIABLE)
    if setting is None:
        return devices
    boards = list(dict.fromkeys(device.board for device in devices))
    # CUDA puts the fastest first unless told otherwise, and equal ones in the order of the bus.
    in_bus_order = (
        environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({one.model for one in boards}) == 1
    )

    def named(entry: str) -> list[Device]:
        if entry.isdigit() and int(entry) < len(boards):
            return [one for one in devices if one.board is boards[int(entry)] or not in_bus_order]
        if not entry.startswith(("GPU-", "MIG-")):
            return []
        prefix = entry.replace("MIG-GPU-", "GPU-").partition("/")[0]  # older drivers' name for an instance
        return [one for one in devices if one.uuid.startswith(prefix) or one.board.uuid.startswith(prefix)]

    # CUDA stops at the first entry that names nothing.
    entries = itertools.takewhile(bool, (named(entry.strip()) for entry in setting.split(",")))
    return [device for found in entries for device in found]


def _explain(error: BaseException) -> Unavailable:
    if (code := _error_code(error)) is not None:
        reason = _REASONS.get(code, f"The NVIDIA driver failed with NVML error {code}")
        return Unavailable(reason, for_good=code == _ERROR_NO_LIBRARY)
    if isinstance(error, ModuleNotFoundError) and error.name == "pynvml":
        return Unavailable("nvidia-ml-py is not installed", for_good=True)
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return Unavailable(
        f"The pynvml module does not work ({cause}): uninstall pynvml, then reinstall nvidia-ml-py",
        for_good=True,
    )


def _error_code(error: BaseException) -> int | None:
    """NVML's own code, which every binding puts in its exceptions' `value`."""
    code = getattr(error, "value", None)
    return code if isinstance(code, int) else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
