"""NVIDIA's management library. Any call may be unsupported, refused, or missing from the driver."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import pynvml

_REFUSALS = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)
_REASONS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver is installed",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "This user may not read the GPUs",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The NVIDIA driver and its library differ in version",
}


class Unavailable(Exception):
    """Its text is for the user. `for_good` tells that another try is pointless."""

    def __init__(self, reason: str, *, for_good: bool = False) -> None:
        super().__init__(reason)
        self.for_good = for_good


class Card:
    """A GPU, or a MIG instance of one, which has memory and processes of its own and shares the rest."""

    def __init__(self, number: int, handle: Any, board: "Card | None" = None) -> None:
        self.number, self.board = number, board or self
        self.lost = False
        self._handle = handle
        self.uuid: str = self._ask("nvmlDeviceGetUUID") or f"GPU-{number}"
        self.model: str = self._ask("nvmlDeviceGetName") or "NVIDIA GPU"

    def instances(self) -> Iterator["Card"]:
        mode = self._ask("nvmlDeviceGetMigMode")
        if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount") or 0):
                if handle := self._ask("nvmlDeviceGetMigDeviceHandleByIndex", index):
                    yield Card(self.number, handle, self)

    def processes(self) -> dict[int, int | None] | None:
        """Bytes by process id, which in a container may be the host's."""
        listed = self._ask("nvmlDeviceGetComputeRunningProcesses")
        return None if listed is None else {one.pid: one.usedGpuMemory for one in listed}

    def read(self) -> dict[str, float | None]:
        """By the GPU table's columns."""
        board = self.board
        self.lost = board.lost = False
        use = self._ask("nvmlDeviceGetUtilizationRates")
        # The older call counts the driver's own reserve as used.
        memory = self._ask("nvmlDeviceGetMemoryInfo", pynvml.nvmlMemory_v2) or self._ask(
            "nvmlDeviceGetMemoryInfo"
        )
        reasons = board._ask("nvmlDeviceGetCurrentClocksEventReasons")
        if reasons is None:
            reasons = board._ask("nvmlDeviceGetCurrentClocksThrottleReasons")
        return {
            "utilization": use.gpu / 100 if use else None,
            "memory_bytes": memory.used if memory else None,
            "memory_limit_bytes": memory.used + memory.free if memory else None,
            "power_watts": _watts(board._ask("nvmlDeviceGetPowerUsage")),
            "temperature_celsius": board._ask("nvmlDeviceGetTemperatureV", pynvml.NVML_TEMPERATURE_GPU)
            or board._ask("nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU),
            "throttle_reasons": reasons,
            "clock_megahertz": board._ask("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_SM),
            **board._ratings,
        }

    @functools.cached_property
    def _ratings(self) -> dict[str, float | None]:
        return {
            "power_limit_watts": _watts(self._ask("nvmlDeviceGetEnforcedPowerLimit")),
            "clock_limit_megahertz": self._ask("nvmlDeviceGetMaxClockInfo", pynvml.NVML_CLOCK_SM),
        }

    def _ask(self, function: str, *arguments: Any) -> Any:
        """By name, since each release of the binding adds some functions and drops others."""
        call = getattr(pynvml, function, None)
        try:
            return call and call(self._handle, *arguments)
        except _REFUSALS as error:
            self.lost |= getattr(error, "value", None) == pynvml.NVML_ERROR_GPU_IS_LOST
            return None


def find_cards() -> list[Card]:
    """In NVML's order, that of the PCI bus. A GPU that is split by MIG gives its instances."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        reason = _REASONS.get(error.value, f"The NVIDIA driver failed with NVML error {error.value}")
        raise Unavailable(reason, for_good=error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND) from error
    cards: list[Card] = []
    for number in range(count):
        with contextlib.suppress(*_REFUSALS):  # another job's, or lost
            board = Card(number, pynvml.nvmlDeviceGetHandleByIndex(number))
            cards += list(board.instances()) or [board]
    if not cards:
        raise Unavailable("The NVIDIA driver offers this job no GPU")
    return cards


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
