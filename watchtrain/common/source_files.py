"""The user's source files, as they were when the trainer loaded them."""

import io
import os
import stat
import tokenize

from watchtrain.common.redaction import mask_code

# Far above any file that a person wrote.
MAX_SOURCE_BYTES = 2**21
# As wide as a wide terminal.
_MAX_TEXT_LENGTH = 200


class SourceFiles:
    def __init__(self, folder: str, loaded: float) -> None:
        """Relative names start at `folder`. A file that changed after the time `loaded` is not used."""
        self._folder = folder
        self._loaded = loaded
        self._lines: dict[str, tuple[str, ...]] = {}

    def lines(self, file: str) -> tuple[str, ...]:
        """With their line ends, and not masked. Empty if the file cannot be had as it was.

        The first call for a file may block for ever, so make it on a thread that nothing waits for.
        """
        if file not in self._lines:
            self._lines.setdefault(file, self._read(file))
        return self._lines[file]

    def lines_at_hand(self, file: str) -> tuple[str, ...] | None:
        """Never blocks. None if the file has not been read yet."""
        return self._lines.get(file)

    def add(self, file: str, lines: tuple[str, ...]) -> None:
        """Code that has no file, such as a notebook's cell."""
        self._lines[file] = lines

    def _read(self, file: str) -> tuple[str, ...]:
        try:
            # Opened before it is looked at, because that makes NFS fetch the file's times afresh.
            with open(os.path.join(self._folder, file), "rb") as opened:
                status = os.fstat(opened.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SOURCE_BYTES:
                    return ()
                data = opened.read()
                # Unlike the time of modification, this one cannot be set back, as rsync and cp -p do.
                if os.fstat(opened.fileno()).st_ctime > self._loaded:
                    return ()
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            return tuple(io.StringIO(data.decode(encoding), newline=None))
        except (OSError, ValueError, SyntaxError):
            return ()


def shown_line(lines: tuple[str, ...], number: int) -> str:
    """A line as it may be stored or shown, with its indentation. Empty if there is no such line."""
    return mask_code(lines[number - 1])[:_MAX_TEXT_LENGTH] if 0 < number <= len(lines) else ""
