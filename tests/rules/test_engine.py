import pytest

from tests.support.streams import FakeHost
from watchtrain.records.findings import KINDS, Finding
from watchtrain.records.lifecycle import Muted
from watchtrain.report.findings import groups_json
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.grouping import finding_groups
from watchtrain.rules.rule import Rule
from watchtrain.rules.thresholds import thresholds_from


def finding(kind, severity="warning", **details):
    return Finding(kind, severity, "wrong", "try", **{"time": 1.0, **details})


def test_a_finding_fires_and_clears_after_its_delays():
    wrong = iter("x.xxxx.xx....")
    rule = Rule("pauses", lambda _: [finding("pauses")] * (next(wrong) == "x"), "host", 2, 3, 1)
    host, firing = FakeHost(rules=[rule]), ""
    for _ in range(13):
        host.steps(seconds=1.0)
        host.judge()
        firing += "x" if host.firing else "."
    assert firing == "....xxxxxxx.."
    assert [(item.step, item.active) for item in host.fired] == [(5, True), (5, False)]
    assert [group.finding.active for group in finding_groups(host.run)] == [False]


def test_a_broken_rule_does_not_silence_the_others():
    host = FakeHost(rules=[Rule("stall", lambda _: 1 / 0), Rule("pauses", lambda _: [finding("pauses")])])
    assert [item.kind for item in host.engine.judge(host.run, host.host, host.now)] == ["pauses"]
    assert list(host.engine.failures) == ["stall"]


def test_a_muted_kind_neither_fires_nor_is_listed():
    host = FakeHost(rules=[Rule("pauses", lambda _: [finding("pauses")])])
    host.engine.muted = ("pauses", "crash")
    host.add(Muted(host.engine.muted))
    host.judge()
    host.end("killed")
    assert finding_groups(host.run) == []


def test_symptoms_hang_under_their_cause_which_takes_their_severity():
    host = FakeHost()
    host.add(
        finding("low-gpu"),
        finding("input-bound"),
        finding("host-oom-risk", "critical"),
        finding("memory-leak"),
        finding("stall", "critical", cleared=2.0),
    )
    listed = [
        (item["kind"], item["severity"], item["symptom_of"]) for item in groups_json(finding_groups(host.run))
    ]
    assert listed == [
        ("memory-leak", "critical", None),
        ("host-oom-risk", "info", "memory-leak"),
        ("input-bound", "warning", None),
        ("low-gpu", "info", "input-bound"),
        ("stall", "critical", None),
    ]


def test_a_cause_that_has_cleared_explains_nothing_that_goes_on():
    host = FakeHost()
    host.add(finding("low-gpu"), finding("input-bound", cleared=5.0))
    assert [group.finding.kind for group in finding_groups(host.run)] == ["low-gpu", "input-bound"]


def test_hosts_that_find_the_same_give_one_finding():
    first = FakeHost()
    second = FakeHost(run=first.run, node=1, host="node1", ranks=(1,))
    for host in (first, second):
        host.add(finding("input-bound"))
    (group,) = finding_groups(first.run)
    assert group.finding.evidence == ("Also on node1.",)


def test_every_kind_has_a_rule_but_crash_which_is_read_off_the_endings():
    assert {rule.kind for rule in all_rules()} | {"crash"} == set(KINDS)


@pytest.mark.parametrize("settings", [{"stal_seconds": 3}, {"stall_seconds": 0}])
def test_a_bad_threshold_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        thresholds_from(settings)
