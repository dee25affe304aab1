"""Which rows of the tree of lines and calls are in sight, and which the user has opened or closed."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from watchtrain.model.call_tree import Node
from watchtrain.records import tables

# Judgements. A line with this share of the time after start-up begins open, and so do the calls along its
# hottest path that have the second share.
_OPEN_LINE_SHARE = 0.5
_OPEN_CALL_SHARE = 0.1
# Calls below this share wait behind one row, so that they do not push larger ones off the screen.
_MINOR_SHARE = 0.01


class CallRow(NamedTuple):
    key: Hashable
    nodes: Sequence[Node]  # one, or the minor calls that the row stands for
    depth: int
    is_open: bool | None  # None if there is nothing below it


class CallRows:
    def __init__(self) -> None:
        self._chosen: dict[Hashable, bool] = {}

    def of(self, roots: Sequence[Node]) -> list[CallRow]:
        working = [root for root in roots if root.main_site.phase != tables.STARTUP]
        shares = {
            worker: sum(root.share for root in working if root.site.worker == worker)
            for worker in (False, True)
        }
        hot = [root for root in working if root.share >= _OPEN_LINE_SHARE * shares[root.site.worker]]
        return [row for root in roots for row in self._rows(root, 0, root in hot)]

    def toggle(self, row: CallRow) -> None:
        if row.is_open is not None:
            self._chosen[row.key] = not row.is_open

    def _rows(self, node: Node, depth: int, is_hot: bool) -> Iterator[CallRow]:
        key = node.key
        is_open = self._chosen.get(key, is_hot) if node.children else None
        yield CallRow(key, [node], depth, is_open)
        if not is_open:
            return
        minor = [child for child in node.children if child.share < _MINOR_SHARE]
        if len(minor) in (1, len(node.children)):
            minor = []
        for place, child in enumerate(node.children[: len(node.children) - len(minor)]):
            yield from self._rows(child, depth + 1, is_hot and place == 0 and child.share >= _OPEN_CALL_SHARE)
        if minor:
            yield from self._minor_rows((key, "minor"), minor, depth + 1)

    def _minor_rows(self, key: Hashable, nodes: list[Node], depth: int) -> Iterator[CallRow]:
        is_open = self._chosen.get(key, False)
        yield CallRow(key, nodes, depth, is_open)
        for node in nodes if is_open else ():
            yield from self._rows(node, depth + 1, is_hot=False)
