"""Gives each optimizer a column of its own: `loss` and `lr` for the first to step, then `loss_2`, …"""

import weakref
from typing import Any

from watchtrain.trainer.inspection import modules

_MAX_COLUMNS = 8
# An actor that catches up on its critic steps two or three times in a row. More are steps of their own.
_MAX_UPDATES_IN_A_STEP = 4


class OptimizerColumns:
    def __init__(self) -> None:
        self._owners: list[weakref.ref[Any]] = []
        self._in_a_row: dict[int, int] = {}  # by column, since the first column's latest update
        self._updates = 0
        self._last_updates: dict[int, int] = {}  # by column
        self._built: dict[int, int] = {}  # after how many updates, by the id of one that has yet to step
        self._replaced: list[weakref.ref[Any]] = []

    @property
    def are_several(self) -> bool:
        return len(self._owners) > 1

    def note_built(self, optimizer: Any) -> None:
        self._built = dict(list(self._built.items())[-_MAX_COLUMNS:])
        self._built[id(optimizer)] = self._updates

    def count_update(self, optimizer: Any, *, shares_batch: bool) -> int | None:
        """Returns its column, from 0, or None if there is no room for another."""
        self._updates += 1
        if self._owners and self._owners[0]() is optimizer:
            column: int | None = 0
            self._in_a_row.clear()
        else:
            known = (number for number, owner in enumerate(self._owners) if owner() is optimizer)
            column = next(known, None) or self._new_column(optimizer, shares_batch)
        if column is not None:
            self._last_updates[column] = self._updates
            self._in_a_row[column] = self._in_a_row.get(column, 0) + 1
        return column

    def runs_on_its_own(self, column: int) -> bool:
        return self._in_a_row[column] > _MAX_UPDATES_IN_A_STEP

    def _new_column(self, optimizer: Any, shares_batch: bool) -> int | None:
        is_back = any(held() is optimizer for held in self._replaced)
        for column, owner in enumerate(self._owners):
            earlier = owner()
            if earlier is None or (
                not (shares_batch or is_back) and self._succeeds(optimizer, earlier, column)
            ):
                self._replaced = [*self._replaced[-_MAX_COLUMNS:], owner]
                self._owners[column] = weakref.ref(optimizer)
                return column
        if len(self._owners) == _MAX_COLUMNS:
            return None
        self._owners.append(weakref.ref(optimizer))
        return len(self._owners) - 1

    def _succeeds(self, optimizer: Any, earlier: Any, column: int) -> bool:
        """Whether it goes on training the other's weights, as after unfreezing, or L-BFGS after Adam."""
        weights = set(map(id, modules.parameters_of(optimizer)))
        theirs = set(map(id, modules.parameters_of(earlier)))
        is_built_since = self._built.get(id(optimizer), -1) >= self._last_updates[column]
        return theirs <= weights or (is_built_since and not theirs.isdisjoint(weights))
