import ctypes

import pynvml
import pytest

from tests.support import fake_nvml
from watchtrain.collector.sensors.budget import Budget


@pytest.fixture(scope="session")
def library(request, tmp_path_factory):
    return fake_nvml.build(tmp_path_factory.mktemp("nvml"), *getattr(request, "param", ()))


@pytest.fixture
def driver(library, tmp_path, monkeypatch):
    """The real binding talks to the fake library, in this process and in those given `driver.env`."""
    driver = fake_nvml.Driver(library, tmp_path / "driver")
    monkeypatch.setenv("FAKE_NVML", str(driver.folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield driver
    driver.set(hang=None)


@pytest.fixture
def unpaced(monkeypatch):
    """Every reading is taken every time."""
    monkeypatch.setattr(Budget, "allows", True)
