import math

import pytest

from tests.support.streams import FakeHost
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import KINDS, Finding
from watchtrain.records.hardware import Suspended
from watchtrain.records.lifecycle import Ending
from watchtrain.records.wire import Presence
from watchtrain.rules import learning, stall
from watchtrain.rules.stop_on import Countdowns


class Job(FakeHost):
    """Has trained for a while, with every kind in `stop_on`."""

    def __init__(self, **options):
        rules = [*stall.RULES, *(rule for rule in learning.RULES if rule.kind == "non-finite")]
        super().__init__(rules=rules, run=Run(keep=2048), **options)
        self.countdowns = Countdowns()
        self.warnings = []
        self.train(5)

    def is_stopped(self):
        self.judge()
        running = self.countdowns.look(self.run, self.now, KINDS, self.engine.thresholds)
        self.warnings += [countdown.warning for countdown in running]
        return any(countdown.is_due for countdown in running)

    def train(self, looks, loss=1.0, steps=10, step_seconds=0.1):
        """Returns at which look it was stopped, if it was."""
        for look in range(1, looks + 1):
            self.steps(steps, seconds=step_seconds, loss=loss)
            self.progressed = self.now
            self.heartbeat()
            if self.is_stopped():
                return look
        return None

    def wait(self, seconds, suspended=False, usage=None, **fields):
        for second in range(1, seconds + 1):
            self.now += 1
            self.heartbeat(idle_seconds=self.now - self.progressed, **fields)
            if suspended:
                self.add(Suspended(0, self.now))
            if usage:
                self.row(tables.PROCESSES, 0, **usage)
            if self.is_stopped():
                return second
        return None

    @property
    def severities(self):
        return list(dict.fromkeys(finding.severity for finding in self.fired))


def test_a_hang_is_a_warning_then_critical_and_is_stopped_ten_minutes_after_the_warning():
    job = Job()
    assert job.wait(700) == 610
    assert job.severities == ["warning", "critical"]
    assert job.warnings[0] == "stop_on will stop the job in 10 min, unless the stall finding clears"


def test_long_waits_do_not_add_up_and_leave_nothing_critical():
    job = Job()
    for _ in range(2):
        assert job.wait(400) is None
        job.train(20)
    assert [finding.severity for finding in job.host.findings.values()] == ["warning"]


@pytest.mark.parametrize(
    ("options", "waiting", "severities"),
    [
        ({"total_steps": 50}, {}, ["warning"]),
        ({}, {"phase": tables.PAUSED}, []),
        ({}, {"suspended": True}, ["info", "warning"]),
    ],
)
def test_after_the_last_step_at_a_prompt_and_under_sigstop_nothing_is_critical(options, waiting, severities):
    job = Job(**options)
    assert job.wait(700, **waiting) is None
    assert (job.severities, job.warnings) == (severities, [])


def test_the_time_under_sigstop_does_not_count_afterwards():
    job = Job()
    job.wait(700, suspended=True)
    assert job.wait(700) == 610


def test_hours_of_work_between_two_steps_get_a_warning_and_no_more():
    job = Job()
    job.progressed -= 7200
    assert job.wait(700, compiling=1) is None
    assert (job.severities, job.warnings) == (["warning"], [])


def test_a_collector_that_was_suspended_with_its_job_does_not_count_that_time():
    job = Job()
    job.wait(20)
    job.now += 5000
    assert job.wait(60) is None


def test_a_loss_that_stays_nan_is_stopped():
    assert Job().train(60, loss=math.nan) == pytest.approx(31, abs=1)


def test_bursts_of_nan_and_overflows_now_and_then_are_not():
    job = Job()
    for _ in range(5):
        assert job.train(20, loss=math.nan) is None
        assert job.train(1, steps=30) is None
    assert job.train(100, loss=[1.0] * 9 + [math.inf]) is None


def test_a_few_bad_steps_are_not_stopped_however_long_they_take():
    job = Job()
    assert job.train(40, loss=math.nan, steps=1, step_seconds=5) is None
    assert job.wait(100, compiling=1) is None


def test_a_warning_never_stops_the_job_but_a_critical_symptom_makes_it_critical():
    job = Job()
    job.add(Finding("memory-leak", "warning", "", "", time=job.now))
    assert job.train(100) is None
    job.add(Finding("host-oom-risk", "critical", "", "", time=job.now))
    assert job.train(100) == pytest.approx(31, abs=1)


def test_a_dead_rank_stops_the_others_at_once():
    job = Job(ranks=(0, 1))
    job.add(Ending(1, job.now, "failed", exit_status=1))
    assert job.is_stopped()


def test_a_silent_node_is_waited_for_and_stops_nothing_while_steps_go_on():
    job = Job(world_size=2)
    other = FakeHost(run=job.run, node=1, host="node1", ranks=(1,), world_size=2)
    job.run.note_presence(Presence(other.stream, "silent", 40.0))
    assert job.train(700) is None
    assert job.wait(700) == 601
