"""Gives each set of data that is evaluated a column of its own, for the whole run."""

from collections.abc import Hashable

from watchtrain.trainer.probes.loss_formula import Key, Mean

_MAX_COLUMNS = 8


class DataSet:
    """What one evaluation has computed on one set of data."""

    def __init__(
        self,
        evaluation: int,
        identity: Hashable,
        place: Hashable,
        splits: frozenset[str],
        row: tuple[float, int],
    ) -> None:
        self.evaluation = evaluation
        self.identity = identity  # equal each time that the same loader or the same call goes over it
        self.place = place  # in the script, with its callers
        self.splits = splits  # what its variables call it
        self.row = row  # the time and number of the step before it
        self.has_loader = False
        self.is_training_data = False
        self.means: dict[Key, Mean] = {}


class ValidationColumns:
    def __init__(self) -> None:
        self._owners: dict[str, DataSet] = {}

    @property
    def names(self) -> set[str]:
        return set(self._owners)

    @property
    def are_in_use(self) -> bool:
        return bool(self._owners)

    def assign(self, sets: list[DataSet]) -> dict[str, DataSet] | None:
        """For the sets that were evaluated between two steps. None if they cannot be told apart."""
        held_out = [data for data in sets if not data.is_training_data]
        if len(sets) > 1 or self._owners:
            held_out = _without_training_data(held_out, is_first=not self._owners)
        unnamed = [data for data in held_out if not data.has_loader and not data.splits]
        if any(data.has_loader for data in held_out):  # then the others are a few samples, as for a plot
            held_out = [data for data in held_out if data not in unnamed]
        elif len(held_out) > 1 and unnamed and not self._owners:
            return None
        columns: dict[str, DataSet] = {}
        # The surest sign of being the same set comes first.
        for sign in ("identity", "place", "splits"):
            for name, owner in self._owners.items():
                alike = (data for data in held_out if _is_alike(data, owner, sign))
                if name not in columns and (data := next(alike, None)):
                    columns[name] = data
                    held_out.remove(data)
        for data in sorted(held_out, key=lambda data: "validation" not in data.splits):
            is_repeat = any(data.identity == other.identity for other in columns.values())
            if not is_repeat and len(self._owners) < _MAX_COLUMNS:
                name = self._new_name(data)
                self._owners[name] = data
                columns[name] = data
        return columns

    def _new_name(self, data: DataSet) -> str:
        """Many scripts call their only validation set `test`."""
        if not self._owners:
            return "val_loss"
        if data.splits == {"test"} and "test_loss" not in self._owners:
            return "test_loss"
        return f"val_loss_{sum(name.startswith('val') for name in self._owners) + 1}"


def _without_training_data(sets: list[DataSet], *, is_first: bool) -> list[DataSet]:
    """A word that all of them have, such as the script's `mode = "train"`, tells nothing."""
    is_named = [data.splits == {"train"} or ("train" in data.splits and _is_all(data, sets)) for data in sets]
    if all(is_named) and is_first:
        return sets
    return [data for data, is_training in zip(sets, is_named, strict=True) if not is_training]


def _is_all(data: DataSet, sets: list[DataSet]) -> bool:
    return data.splits - frozenset.intersection(*(other.splits for other in sets)) == {"train"}


def _is_alike(data: DataSet, owner: DataSet, sign: str) -> bool:
    if sign == "identity":
        return data.identity == owner.identity
    return data.splits == owner.splits and (
        data.place == owner.place if sign == "place" else bool(data.splits)
    )
