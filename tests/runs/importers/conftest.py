import os

import pytest

from watchtrain.runs.importers import feed, log
from watchtrain.runs.sources import load


@pytest.fixture(autouse=True)
def no_pause_between_looks(monkeypatch):
    for name in ("_POLL_SECONDS", "_POLL_SECONDS_PER_FILE", "_JUDGE_SECONDS"):
        monkeypatch.setattr(feed, name, 0)
    monkeypatch.setattr(log, "_SEARCH_SECONDS", 0)


@pytest.fixture
def opened(tmp_path):
    """The run in a file that was last written long ago."""

    def write_and_load(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (1e9, 1e9))
        return load(str(path))

    return write_and_load
