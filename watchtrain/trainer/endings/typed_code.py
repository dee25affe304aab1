"""Passes the collector the user's code that has no file: notebook cells, and `python -c` from 3.13."""

import sys
from collections.abc import Callable

from watchtrain.common import user_code
from watchtrain.records.registry import Record
from watchtrain.records.stacks import SourceText

# Keeps a cell with pasted data within one frame of the stream.
_MAX_CHARACTERS = 2**18


class TypedCode:
    def __init__(self, post: Callable[[Record], None]) -> None:
        self._post = post
        self._sent: set[str] = set()

    def send(self) -> None:
        """Only looks at linecache's entries. Its functions would read files, and change what it holds."""
        linecache = getattr(sys.modules.get("linecache"), "__dict__", {})
        entries = linecache.get("cache", {}).copy()
        # Python 3.13 keeps typed code apart, under keys that begin with its file's name.
        entries |= {key[0]: entry for key, entry in linecache.get("_interactive_cache", {}).copy().items()}
        for file, entry in entries.items():
            # An entry is (size, time of modification, lines, path), and has no time unless a file was read.
            if len(entry) == 4 and entry[1] is None and user_code.is_own(file):
                name = user_code.shown_name(file)
                if name not in self._sent and sum(map(len, entry[2])) <= _MAX_CHARACTERS:
                    self._sent.add(name)
                    self._post(SourceText(name, file, tuple(entry[2])))
