"""From what the user typed to a feed. Each kind of source is imported only when it is needed."""

import os
from typing import TYPE_CHECKING

from watchtrain.common import paths
from watchtrain.runs.catalog import find_run, local_runs
from watchtrain.runs.feed import Feed, NoRunYet, RunError
from watchtrain.runs.summary import Summary

if TYPE_CHECKING:
    from watchtrain.model.run import Run


def list_runs(host: str | None = None) -> list[Summary]:
    """Live runs first, then the newest. Raises RunError."""
    if host is None:
        return local_runs()
    from watchtrain.runs.ssh.client import remote_runs

    return remote_runs(host)


def open_feed(reference: str | None) -> Feed:
    """`reference` is a name, id, job id, path, `HOST:RUN` or `HOST:`. Raises RunError."""
    if reference and os.sep in reference and os.path.exists(os.path.expanduser(reference)):
        return _open_path(os.path.expanduser(reference))
    try:
        return _open_folder(find_run(reference, local_runs()).path)
    except NoRunYet:
        if reference and os.path.exists(reference):
            return _open_path(reference)
        host, colon, remote_reference = (reference or "").partition(":")
        if colon and os.sep not in host:
            from watchtrain.runs.ssh.client import RemoteFeed

            return RemoteFeed(host, remote_reference or None)
        if reference and os.sep in reference:
            raise NoRunYet(f"there is no file or folder {reference}") from None
        raise


def load(reference: str | None) -> "Run":
    """A run as it is now, whole. Raises RunError."""
    from watchtrain.runs.follower import Follower

    with Follower(open_feed(reference)) as follower:
        follower.refresh()
    if follower.run.lead is None:
        raise RunError(follower.feed.error or f"{reference or 'the newest run'} holds no readable records")
    return follower.run


def _open_path(path: str) -> Feed:
    if os.path.isfile(path) and path.endswith(paths.STREAM_SUFFIX):
        folder, name = os.path.split(os.path.abspath(path))
        return _open_folder(folder, only=name.removesuffix(paths.STREAM_SUFFIX))
    try:
        names = os.listdir(path) if os.path.isdir(path) else []
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}") from None
    if any(name.endswith(paths.STREAM_SUFFIX) for name in names):
        return _open_folder(path)
    from watchtrain.runs.importers.feed import LogFeed

    return LogFeed(path)


def _open_folder(folder: str, only: str | None = None) -> Feed:
    from watchtrain.runs.folder import FolderFeed

    return FolderFeed(folder, lambda stream: only in (None, stream))
