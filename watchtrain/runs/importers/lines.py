"""What the formats with a line for each entry have in common."""

from watchtrain.runs.importers.entries import (
    MAX_LINE_BYTES,
    NO_ENTRIES,
    Entries,
    Remarks,
    Unreadable,
    decoded,
)


class LineParser:
    """A last line without a line end is taken if it looks whole, and again if it turns out not to be."""

    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._rest = b""
        self._taken = b""

    def feed(self, data: bytes) -> Entries:
        data = self._rest + data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = self._last_line_end(data)
        whole = data[:end]
        self._rest = data[end:]
        if max(len(self._rest), data.find(b"\n")) > MAX_LINE_BYTES:
            raise Unreadable(f"has a line over the limit of {MAX_LINE_BYTES:,} bytes")
        if not whole:
            return NO_ENTRIES
        if self._taken:
            whole = whole.removeprefix(self._taken + b"\n")
            self._taken = b""
        return self._parse(decoded(whole))

    def pause(self) -> Entries:
        last = decoded(self._rest)
        waiting = bool(last.strip()) and self._rest != self._taken
        self._remarks.cut_short = waiting and not self._looks_whole(last)
        if not waiting or self._remarks.cut_short:
            return NO_ENTRIES
        self._taken = self._rest
        return self._parse(last + "\n")

    def _last_line_end(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def _looks_whole(self, line: str) -> bool:
        raise NotImplementedError

    def _parse(self, text: str) -> Entries:
        raise NotImplementedError
