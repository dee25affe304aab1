"""What hosts and ranks have in common: facts and tables."""

from collections.abc import Hashable
from typing import Any, TypeVar

from watchtrain.model.table import Table
from watchtrain.records.registry import Record
from watchtrain.records.rows import Rows

_Fact = TypeVar("_Fact")


class Store:
    def __init__(self, keep: int | None) -> None:
        self._keep = keep
        self._facts: dict[type, dict[Hashable, Any]] = {}
        self._tables: dict[str, dict[str, Table]] = {}

    def facts(self, kind: type[_Fact]) -> list[_Fact]:
        """The latest fact of this type about each subject."""
        return list(self._facts.get(kind, {}).values())

    def fact(self, kind: type[_Fact], subject: Hashable = "") -> _Fact | None:
        found: _Fact | None = self._facts.get(kind, {}).get(subject)
        return found

    def tables(self, name: str) -> dict[str, Table]:
        """By label."""
        return self._tables.get(name, {})

    def table(self, name: str, label: str = "") -> Table:
        """Empty if nothing was recorded."""
        return self.tables(name).get(label) or Table()

    def add_fact(self, item: Record) -> None:
        self._facts.setdefault(type(item), {})[getattr(item, "subject", "")] = item

    def add_rows(self, rows: Rows) -> None:
        labelled = self._tables.setdefault(rows.table, {})
        if rows.label not in labelled:
            labelled[rows.label] = Table(rows.columns, self._keep)
        labelled[rows.label].extend(rows.columns, rows.data)
        labelled[rows.label].thin()
