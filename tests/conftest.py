import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Lab

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the scripts of the Ctrl-C tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def runs_folder(tmp_path, monkeypatch):
    """No test sees the user's own runs, or leaves a pointer in their home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("WATCHTRAIN_DIR", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
