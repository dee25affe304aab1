import pytest

from tests.support.fake_cuda import FakeCuda
from tests.support.streams import FakeHost
from watchtrain.collector.ring_reader import RingReader
from watchtrain.trainer import faults
from watchtrain.trainer.devices import Devices
from watchtrain.trainer.transport.outbox import Outbox


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(faults, "_said", set())
    fake = FakeCuda(monkeypatch)
    yield fake
    assert fake.offences == []


@pytest.fixture
def outbox():
    outbox = Outbox(0)
    yield outbox
    outbox.ring.close()


@pytest.fixture
def devices(outbox):
    return Devices(outbox)


@pytest.fixture
def recorded(outbox):
    """Gives the rank as a reader would see it by now."""
    host = FakeHost()
    reader = RingReader(outbox.ring.descriptor)

    def rank():
        outbox.write_counters()
        reader.end = outbox.ring.position
        while reader.has_unread:
            host.run.feed(host.stream, reader.read())
        return host.run.lead

    return rank
