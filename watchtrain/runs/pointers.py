"""How a plain shell finds watchtrain, and its runs, when only jobs have them in their environment.

Each collector leaves a file of four lines below the home directory: its Python, that Python's two
search paths, and the runs folder.
"""

import contextlib
import os
import sys
import zlib

from watchtrain.common import paths

_BELOW_HOME = ".local/state/watchtrain-pointers"
# Each task of a job array may have a runs folder of its own, and Slurm allows 1,000 tasks by default.
_MAX_POINTERS = 1000
# What a shell exits with for a command that it cannot find.
NOT_FOUND_STATUS = 127

# Fed to the far end's `sh`, since the login shell may be csh or fish. It is the same for every host and
# run. Statuses 1, 126 and 127 are those of a Python that cannot start watchtrain.
BOOTSTRAP = f"""{{
try() {{ "$@" serve; case $? in 1|126|127) ;; *) exit 0 ;; esac; }}
pointers="$HOME/{_BELOW_HOME}"
for name in `ls -t "$pointers" 2>/dev/null`; do
  {{ IFS= read -r python; IFS= read -r modules; IFS= read -r libraries; }} < "$pointers/$name"
  [ -x "$python" ] && try env PYTHONPATH="$modules" LD_LIBRARY_PATH="$libraries" "$python" -m watchtrain
done
for command in watchtrain "$HOME/.local/bin/watchtrain"; do
  command -v "$command" > /dev/null && try "$command"
done
exit {NOT_FOUND_STATUS}
}}
""".encode()


def leave_pointer(runs: str) -> None:
    """May hang with the home directory. Raises OSError."""
    lines = (sys.executable, os.environ.get("PYTHONPATH", ""), os.environ.get("LD_LIBRARY_PATH", ""), runs)
    folder = _folder()
    if any("\n" in line for line in lines) or not os.path.isabs(folder):
        return
    paths.make_private_folder(folder)
    path = os.path.join(folder, f"{zlib.crc32(os.fsencode(sys.executable + runs)):08x}")
    draft = os.path.join(folder, f".{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(os.fsencode("\n".join(lines) + "\n"))
        is_new = not os.path.exists(path)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    if is_new:
        _prune()


def pointed_folders() -> list[str]:
    """The runs folders that jobs have used, and that this host can see."""
    return list(filter(os.path.isdir, dict.fromkeys(map(_runs_folder_in, _pointers()))))


def _folder() -> str:
    return os.path.expanduser(f"~/{_BELOW_HOME}")


def _pointers() -> list[str]:
    folder = _folder()
    names = os.listdir(folder) if paths.is_private_folder(folder) else []
    return [os.path.join(folder, name) for name in names]


def _runs_folder_in(pointer: str) -> str:
    with contextlib.suppress(OSError, IndexError), open(pointer, "rb") as file:
        return os.fsdecode(file.read(2**16).split(b"\n")[3])
    return ""


def _prune() -> None:
    """First those whose runs are gone, then the oldest. A tenth go at once, so that this is rare."""
    pointers = _pointers()
    if len(pointers) > _MAX_POINTERS:
        pointers.sort(key=lambda path: (os.path.isdir(_runs_folder_in(path)), os.path.getmtime(path)))
        for path in pointers[: len(pointers) - _MAX_POINTERS * 9 // 10]:
            os.unlink(path)
