"""Where runs and sockets live, and the checks that keep them their owner's alone."""

import contextlib
import functools
import os
import stat
import zlib

STREAM_SUFFIX = ".wt"
SUMMARY_SUFFIX = ".json"
# Touching this file in a run's folder asks its collectors for stacks, from any host.
STACK_REQUEST = "stack-request"

# Not XDG_RUNTIME_DIR, which ends with the login, nor TMPDIR, which differs between a job and a shell
# and may be too long for a socket or lie on a network file system.
_SOCKET_PARENTS = ("/tmp", "/dev/shm", "/var/tmp")


def chosen_runs_folder() -> str | None:
    chosen = os.environ.get("WATCHTRAIN_DIR")
    return os.path.abspath(os.path.expanduser(chosen)) if chosen else None


def runs_folder() -> str:
    if chosen := chosen_runs_folder():
        return chosen
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    if not os.path.isabs(state):  # no HOME and no entry in the password database
        return os.path.join(socket_folder(), "runs")
    return os.path.join(state, "watchtrain")


def is_own_folder(path: str) -> bool:
    """A real folder, not a link, that this user made."""
    try:
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode):
            return False
        return found.st_uid == os.geteuid() or found.st_uid == _owner_of_new_files(os.path.dirname(path))
    except OSError:
        return False


def is_private_folder(path: str) -> bool:
    """This user's own folder, which nobody else can enter."""
    with contextlib.suppress(OSError):
        return is_own_folder(path) and not os.lstat(path).st_mode & 0o077
    return False


def make_private_folder(path: str) -> None:
    """Raises OSError if something that is not this user's own folder is in its place."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not is_own_folder(path):
            raise PermissionError(f"{path} is not a folder of this user's") from None
        mode = os.lstat(path).st_mode
        if mode & 0o777 != 0o700:
            # Group quotas depend on the setgid bit. A mount with fixed modes, such as SMB, may refuse.
            with contextlib.suppress(PermissionError):
                os.chmod(path, 0o700 | mode & stat.S_ISGID)


@functools.cache
def _owner_of_new_files(folder: str) -> int:
    """Not this user's id on a mount that maps owners, as NFS does with root_squash. Raises OSError."""
    probe = os.path.join(folder, f".watchtrain-{os.urandom(8).hex()}")
    descriptor = os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        return os.fstat(descriptor).st_uid
    finally:
        os.close(descriptor)
        os.unlink(probe)


def socket_folders() -> list[str]:
    return [f"{parent}/watchtrain-{os.geteuid()}" for parent in _SOCKET_PARENTS]


def socket_folder() -> str:
    """The first of them that can be made private."""
    refusals = []
    for path in socket_folders():
        try:
            make_private_folder(path)
        except OSError as error:
            refusals.append(str(error))
        else:
            return path
    raise OSError(f"no private folder for a socket: {'; '.join(refusals)}")


def socket_prefix(runs: str) -> str:
    """Starts the name of each socket whose run belongs in this runs folder."""
    return f"{zlib.crc32(os.fsencode(runs)):08x}-"
