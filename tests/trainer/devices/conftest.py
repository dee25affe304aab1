import pytest

from tests.support.fake_cuda import FakeCuda
from tests.support.streams import FakeHost
from watchtrain.trainer import faults
from watchtrain.trainer.devices import Devices
from watchtrain.trainer.outbox import Outbox


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(faults, "_said", set())
    fake = FakeCuda(monkeypatch)
    yield fake
    assert fake.offences == []


@pytest.fixture
def outbox():
    return Outbox(0)


@pytest.fixture
def devices(outbox):
    return Devices(outbox)


@pytest.fixture
def recorded(outbox):
    """Gives the rank as a reader would see it by now."""
    host = FakeHost()

    def rank():
        outbox.close_tallies()
        batch = outbox.drain()
        host.run.feed(host.stream, batch.records + batch.rows)
        return host.run.lead

    return rank
