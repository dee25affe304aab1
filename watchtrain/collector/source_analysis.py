"""Looks up in the user's source what a probe has named. Reading and parsing happen beside the main loop."""

import ast
from collections.abc import Callable, Hashable, Iterable
from concurrent import futures

from watchtrain.collector.threads import in_background
from watchtrain.records.observations import SkipLine, SkippedBackward, VariableGrowth
from watchtrain.records.registry import Record
from watchtrain.rules import variable_use

# Reads from a mount that hangs each keep a thread.
_MAX_UNDER_WAY = 16


class SourceAnalysis:
    def __init__(self, lines_of: Callable[[str], tuple[str, ...]], post: Callable[[Record], None]) -> None:
        """`lines_of` gives a file's lines, and may block."""
        self._lines_of = lines_of
        self._post = post
        self._asked: set[Hashable] = set()
        self._under_way: list[futures.Future[None]] = []

    def note(self, records: Iterable[Record]) -> None:
        for item in records:
            if isinstance(item, (VariableGrowth, SkippedBackward)):
                self._analyse_once(item)

    def wait(self, seconds: float) -> None:
        """For the last look of the rules."""
        futures.wait(self._under_way, seconds)

    def _analyse_once(self, item: VariableGrowth | SkippedBackward) -> None:
        question = (item.rank, item.subject, item.files) if isinstance(item, VariableGrowth) else item
        self._under_way = [work for work in self._under_way if not work.done()]
        if question not in self._asked and len(self._under_way) < _MAX_UNDER_WAY:
            self._asked.add(question)
            self._under_way.append(in_background(lambda: self._post(self._answer(item))))

    def _answer(self, item: VariableGrowth | SkippedBackward) -> Record:
        if isinstance(item, VariableGrowth):
            return variable_use.use_of(
                item, {file: tree for file in item.files if (tree := self._tree(file))}
            )
        tree = item.where and self._tree(item.where.file)
        return SkipLine(
            item.rank, variable_use.skipping_line(item.where, tree) if item.where and tree else item.where
        )

    def _tree(self, file: str) -> ast.Module | None:
        return variable_use.parse(self._lines_of(file))
