"""The GPU rows and facts: which cards are this run's, who else is on them, and how they fare."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import psutil

from watchtrain.collector.sensors.budget import Budget
from watchtrain.collector.sensors.nvml import Card, Unavailable, find_cards
from watchtrain.records import tables
from watchtrain.records.encoder import one_row
from watchtrain.records.hardware import GPU_COLUMNS, CudaDevice, Gpu, GpuTrouble, GpuUser
from watchtrain.records.registry import Record

_RETRY_SECONDS = 30.0
_UNUSED_CARD_SECONDS = 5.0
_MAX_OTHERS_NAMED = 4


@dataclass
class _Watched:
    card: Card
    visible: bool
    subject: str
    in_use: bool = False
    ranks: int = 0  # that torch says are on it
    listed: dict[int, int | None] | None = None
    others: tuple[GpuUser, ...] | None = None
    due: float = 0.0


class Gpus:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._watched: list[_Watched] = []
        self._retry_due = 0.0
        self._readings = Budget(0.001, longest_gap_seconds=3.0)
        self._lists = Budget(0.0004, longest_gap_seconds=15.0)

    @property
    def has_work(self) -> bool:
        return time.monotonic() >= self._retry_due

    def read(self, pids: Collection[int], devices: list[CudaDevice]) -> list[Record]:
        """`pids` are all the run's processes on this host."""
        if not self._watched:
            try:
                cards = find_cards()
            except Unavailable as error:
                self._retry_due = float("inf") if error.for_good else time.monotonic() + _RETRY_SECONDS
                return [GpuTrouble(str(error))]
            visible = visible_cards(cards, os.environ)
            self._watched = [_Watched(card, card in visible, card.uuid) for card in cards]
        if self._lists.allows:
            with self._lists.spending():
                for one in self._watched:
                    if one.visible or one.in_use:
                        one.listed = one.card.processes()
                        one.in_use |= any(pid in pids for pid in one.listed or ())
                        one.others = _others(one, pids)
        self._match(devices, pids)
        if not self._readings.allows:
            return []
        with self._readings.spending():
            return [*self._read_cards(), GpuTrouble(self._trouble())]

    def _match(self, devices: list[CudaDevice], pids: Collection[int]) -> None:
        """By UUID, as CUDA and NVML number cards differently. Under MIG, CUDA may give the whole board's."""
        for subject in {device.subject for device in devices}:
            fitting = [one for one in self._watched if _bare(subject) == _bare(one.card.uuid)]
            if not fitting:
                siblings = [one for one in self._watched if _bare(subject) == _bare(one.card.board.uuid)]
                fitting = [one for one in siblings if one.in_use] or [one for one in siblings if one.visible]
            if len(fitting) == 1:
                one, ranks = fitting[0], sum(device.subject == subject for device in devices)
                if one.ranks != ranks:
                    one.subject, one.in_use, one.ranks, one.due = subject, True, ranks, 0.0
                    one.listed = one.card.processes()
                    one.others = _others(one, pids)

    def _read_cards(self) -> Iterator[Record]:
        for one in self._watched:
            if not one.in_use and not (one.visible and time.monotonic() >= one.due):
                continue
            one.due = time.monotonic() + _UNUSED_CARD_SECONDS
            card, values = one.card, one.card.read()
            named = (one.others or ())[:_MAX_OTHERS_NAMED]
            if one.subject != card.uuid:  # a MIG instance, which now goes by torch's name for it
                yield Gpu(card.uuid, card.number, card.model, in_use=False)
            yield Gpu(one.subject, card.number, card.model, one.in_use, named)
            if not card.lost:
                held = [user.memory_bytes for user in one.others or ()]
                known = one.others is not None and None not in held
                values["others_memory_bytes"] = sum(filter(None, held)) if known else None
                values["processes"] = None if one.listed is None else len(one.listed)
                row = (self._now(), *(values[column] for column in GPU_COLUMNS[1:]))
                yield one_row(tables.GPU, None, one.subject, GPU_COLUMNS, row)

    def _trouble(self) -> str:
        used = [one for one in self._watched if one.in_use]
        shown = used or [one for one in self._watched if one.visible]
        if lost := next((one.card for one in shown if one.card.lost), None):
            return f"GPU {lost.number} is lost: it has fallen off the bus or needs a reset"
        return "" if shown else "CUDA_VISIBLE_DEVICES hides every GPU from this run"


def visible_cards(cards: list[Card], environment: Mapping[str, str]) -> list[Card]:
    """Those that CUDA would offer the run; all of them where its numbering cannot be known."""
    setting = environment.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return cards
    boards = list(dict.fromkeys(card.board for card in cards))
    # CUDA puts the fastest first unless told otherwise, and equal ones in the order of the bus.
    in_bus_order = (
        environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({one.model for one in boards}) == 1
    )

    def named(entry: str) -> list[Card]:
        if entry.isdigit() and int(entry) < len(boards):
            return [card for card in cards if card.board is boards[int(entry)] or not in_bus_order]
        if not entry.startswith(("GPU-", "MIG-")):
            return []
        prefix = entry.replace("MIG-GPU-", "GPU-").partition("/")[0]  # older drivers' name for an instance
        return [card for card in cards if card.uuid.startswith(prefix) or card.board.uuid.startswith(prefix)]

    # CUDA stops at the first entry that names nothing.
    entries = itertools.takewhile(bool, (named(entry.strip()) for entry in setting.split(",")))
    return [card for found in entries for card in found]


def _others(one: _Watched, pids: Collection[int]) -> tuple[GpuUser, ...] | None:
    """The largest first. None where the run's own cannot be told from them, as with the host's ids."""
    if one.listed is None:
        return None
    strangers = {pid: size for pid, size in one.listed.items() if pid not in pids}
    if len(strangers) == len(one.listed):
        if one.in_use:
            return () if 0 < len(strangers) <= one.ranks else None
        if not all(map(psutil.pid_exists, strangers)):
            return None
    users = (GpuUser(pid, _name(pid), size) for pid, size in strangers.items())
    return tuple(sorted(users, key=lambda user: -(user.memory_bytes or 0)))


def _name(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).name()
    return "a process"


def _bare(uuid: str) -> str:
    return uuid.removeprefix("GPU-").removeprefix("MIG-")
