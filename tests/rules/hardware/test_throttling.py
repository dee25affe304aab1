import math

import pytest

from tests.rules.hardware.machines import Machine


def follow(seconds, reasons, megahertz=900):
    host = Machine("throttled")
    host.claim()
    clocks = {"clock_megahertz": megahertz, "clock_limit_megahertz": 1410, "temperature_celsius": 91}
    host.train(seconds, lambda age: host.card(throttle_reasons=reasons(age), **clocks))
    return host


@pytest.mark.parametrize(
    ("reasons", "words"), [(0x24, "by heat, at 91 °C"), (0x88, "power supply"), (0x8, "hardware protection")]
)
def test_a_slowed_card_fires_with_its_reason_and_clears(reasons, words):
    host = follow(100, lambda age: reasons if age < 40 else 0x4)
    assert words in host.fired[0].message
    assert "It runs at 900 of 1,410 MHz." in host.fired[0].evidence
    assert host.finding is None


@pytest.mark.parametrize(
    "reasons",
    [lambda age: 0x4, lambda age: 0x1, lambda age: math.nan, lambda age: 0x20 * (age % 10 == 0)],
    ids=["power cap", "idle", "unknown", "now and then"],
)
def test_ordinary_reasons_are_quiet(reasons):
    assert follow(60, reasons).fired == []


def test_a_warm_card_at_nearly_full_speed_is_quiet():
    assert follow(60, lambda age: 0x20, megahertz=1380).fired == []
