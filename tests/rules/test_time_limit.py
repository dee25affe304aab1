from tests.support.streams import START, FakeHost
from watchtrain.records.lifecycle import Deadline
from watchtrain.rules.grouping import finding_groups
from watchtrain.rules.time_limit import RULES


def job(total_steps, limit_seconds=3600):
    host = FakeHost(total_steps=total_steps, rules=RULES)
    host.add(Deadline(START + limit_seconds))
    return host


def train(host, seconds, step_seconds=1.0):
    for _ in range(seconds // 5):
        host.steps(round(5 / step_seconds), step_seconds)
        host.judge()
    return host.firing.get("time-limit")


def test_it_warns_early_with_the_last_checkpoint_and_clears_if_the_run_speeds_up():
    host = job(7200)
    assert train(host, 20).message.endswith("no checkpoint has been seen")
    host.phase("checkpoint", 0.001)
    assert train(host, 300).message.startswith("The job ends in 55 min, near step 3,")
    assert host.firing["time-limit"].message.endswith("the last checkpoint was 5 min ago, at step 20")
    assert train(host, 600, 0.1) is None


def test_a_run_that_fits_a_slow_first_step_and_an_unknown_length_are_no_alarm():
    fitting, endless = job(3400), job(None)
    fitting.steps(1, 90.0)
    for host in (fitting, endless):
        train(host, 100)
        assert not host.fired


def test_a_job_that_outlives_its_limit_has_been_extended():
    host = job(7200, 60)
    assert train(host, 30)
    assert train(host, 200) is None


def test_death_at_the_limit_takes_the_warnings_place_and_death_before_it_does_not():
    for seconds, kinds, severity in (
        (300, ["time-limit"], "critical"),
        (100, ["crash", "time-limit"], "warning"),
    ):
        host = job(7200, 300)
        train(host, seconds)
        host.end("killed", signal="SIGTERM")
        found = [group.finding for group in finding_groups(host.run)]
        assert ([finding.kind for finding in found], found[0].severity) == (kinds, severity)
