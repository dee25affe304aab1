"""A job that vanishes whole leaves only its last readings."""

import pytest

from tests.support.streams import FakeHost
from watchtrain.records import tables
from watchtrain.records.wire import Presence
from watchtrain.rules.crash import crash_finding


@pytest.mark.parametrize("status", ["gone", "silent"])
@pytest.mark.parametrize(("used", "blames_memory"), [(9.6e9, True), (5e9, False)])
def test_memory_is_the_likely_cause_only_near_the_limit(status, used, blames_memory):
    host = FakeHost()
    host.steps(10)
    host.row(tables.HOST, memory_bytes=used, memory_limit_bytes=1e10)
    host.run.note_presence(Presence(host.stream, status, 60.0))
    message = crash_finding(host.run).message
    assert message.startswith("Probably out of host memory after step 10") == blames_memory
