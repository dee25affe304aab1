"""Encrypts a text for the hosts that share the runs folder, where the key is kept.

The folder then holds no secret of the user's, and a command line or log that shows the text reveals none.
"""

import contextlib
import os

from watchtrain.common import paths

_KEY_FILE = ".launch-key"
_KEY_BYTES = 32
_NONCE_BYTES = 16


def seal(text: str) -> str:
    """Empty if no key can be kept, as on a full disk. The run cannot be stored then either, and says so."""
    try:
        _make_key()
        nonce = os.urandom(_NONCE_BYTES)
        return (nonce + _cipher(nonce, text.encode())).hex()
    except OSError:
        return ""


def unseal(sealed: str) -> str:
    """Raises OSError without the key. Another key gives a ValueError, or nonsense."""
    data = bytes.fromhex(sealed)
    return _cipher(data[:_NONCE_BYTES], data[_NONCE_BYTES:]).decode()


def _cipher(nonce: bytes, data: bytes) -> bytes:
    """SHAKE-256 as a stream cipher, since the standard library has no other. It is its own inverse."""
    import hashlib  # takes milliseconds, and most processes never get here

    with open(os.path.join(paths.runs_folder(), _KEY_FILE), "rb") as file:
        found = os.fstat(file.fileno())
        if found.st_uid != os.geteuid() or found.st_mode & 0o077 or found.st_size != _KEY_BYTES:
            raise PermissionError(f"{file.name} is not a key of this user's alone")
        stream = hashlib.shake_256(file.read() + nonce).digest(len(data))
    return bytes(one ^ other for one, other in zip(data, stream, strict=True))


def _make_key() -> None:
    import tempfile

    runs = paths.runs_folder()
    os.makedirs(runs, mode=0o700, exist_ok=True)
    # Linked into place when whole, so that jobs which start together all get the same key.
    with tempfile.NamedTemporaryFile(dir=runs, buffering=0) as draft, contextlib.suppress(FileExistsError):
        draft.write(os.urandom(_KEY_BYTES))
        os.link(draft.name, os.path.join(runs, _KEY_FILE))
