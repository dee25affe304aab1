import os

from tests.support.processes import WATCHTRAIN
from tests.support.streams import FakeHost
from watchtrain.records.findings import Finding


def next_line(process):
    return process.stdout.readline().partition(" ")[2].rstrip()


def test_it_waits_for_the_run_tells_findings_as_they_come_and_ends_with_it(lab):
    tail = lab.spawn([*WATCHTRAIN, "tail", "late\x1b", "--every", "999"])
    assert next_line(tail).startswith("waiting: no run in")
    host = FakeHost("late\x1b", total_steps=100)
    host.steps(10, 0.5, 0.1, loss=0.25)
    host.save(lab.runs)
    assert next_line(tail) == r"late\x1b  step 10/100 (10%)  loss 0.25  500 ms/step (wait 100 ms)  ETA 45 s"

    finding = Finding("pauses", "warning", "Half the time", "Pause less.", time=host.now)
    host.add(finding)
    host.save(lab.runs)
    assert next_line(tail) == "warning pauses: Half the time → Pause less."
    host.add(finding._replace(message="A third of the time"), finding._replace(cleared=host.now))
    host.save(lab.runs)
    assert next_line(tail) == "cleared pauses: Half the time"

    host.end()
    host.save(lab.runs)
    assert tail.stdout.read().endswith(" finished at step 10 after 5 s, with 1 finding\n")
    assert tail.wait() == 0


def launched(restarts, state, **ending):
    host = FakeHost("elastic", attempt=restarts)
    settings = {"TORCHELASTIC_RESTART_COUNT": str(restarts), "TORCHELASTIC_MAX_RESTARTS": "1"}
    host.add(host.run.lead.trainer._replace(settings=settings))
    host.steps(3, loss=1.0)
    host.end(state, **ending)
    return host


def test_it_stays_while_torchrun_has_restarts_left(lab):
    launched(0, "failed", exit_status=3).save(lab.runs)
    tail = lab.spawn([*WATCHTRAIN, "tail"])
    assert next_line(tail).startswith("critical crash: Exited with status 3")
    assert next_line(tail) == "elastic failed; waiting for torchrun to start it again"
    launched(1, "failed", exit_status=4).save(lab.runs)
    said = tail.stdout.read()
    assert "was started again" in said
    assert "Exited with status 4" in said
    assert "waiting" not in said


def test_a_restart_does_not_repeat_an_earlier_stop_as_cleared(lab):
    first = launched(0, "failed", exit_status=143)
    first.add(Finding("crash", "warning", "Stopped from outside by SIGTERM", "", time=first.now))
    first.save(lab.runs)
    tail = lab.spawn([*WATCHTRAIN, "tail"])
    assert next_line(tail).startswith("warning crash: Stopped from outside by SIGTERM")
    launched(1, "finished").save(lab.runs)
    said = tail.stdout.read()
    assert "was started again" in said
    assert "cleared crash" not in said


def test_it_waits_for_no_restart_when_torchrun_itself_was_ended(lab):
    launched(0, "killed", signal="SIGTERM").save(lab.runs)
    assert "waiting" not in lab.cli("tail").stdout


def test_a_stream_with_nothing_to_read_ends_it_and_can_be_listed_and_deleted(lab):
    stream = lab.write("", "runs/empty/0000-00000-0.wt")
    os.utime(stream, (0, 1))
    assert "before it recorded anything" in lab.cli("tail", "empty", status=2).stderr
    assert "no readable records" in lab.cli("ls").stdout
    lab.cli("rm", "empty")
    assert not stream.parent.exists()


def test_attach_without_a_terminal_follows_each_run_under_its_name(lab):
    for name, state in (("one", "finished"), ("two", "killed")):
        host = FakeHost(name, run_id=f"id-{name}")
        host.steps(3, loss=1.0)
        host.end(state)
        host.save(lab.runs)
    said = lab.cli("attach", "one", "two").stdout
    assert "[one] one finished at step 3" in said
    assert "[two] critical crash: Killed after step 3" in said


def test_a_pace_must_be_a_time(lab):
    assert "not a number of seconds" in lab.cli("tail", "--every", "nan", status=2).stderr
