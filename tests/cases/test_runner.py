"""The runner must fail what is wrong, or a passing case proves nothing."""

import sys
import textwrap
from pathlib import Path

import pytest

from tests.cases.case import parse

HERE = Path(__file__).parent

TRAIN = """
import os, signal, sys, time, watchtrain
watch = watchtrain.start()
for step in range(1, 21):
    watch.step(1 / step)
"""
POST = """
from watchtrain.records.lifecycle import *
watch._session.outbox.post({})
"""
OUR_TRACEBACK = """
import traceback
from watchtrain.rules.thresholds import thresholds_from
try:
    thresholds_from({"no such threshold": 1})
except ValueError:
    traceback.print_exc()
"""
CRASH = TRAIN + "raise KeyError('label')  # cause\n"
HANG = (
    TRAIN + "for step in range(200):\n    time.sleep(0.005)\n    watch.step(0.01)\ntime.sleep(600)  # cause\n"
)

RIGHT = {
    "healthy": (
        "expect: nothing\nholds: close(column('loss')[:2], numbers('loss'))\nholds: len(runs) == 1",
        TRAIN + "print('loss 1 loss 0.5')",
    ),
    "crash": ("expect: stall or crash\nnames: other or KeyError\nholds: stored('KeyError')", CRASH),
    "signal": ("expect: any\nstatus: SIGKILL", TRAIN + "time.sleep(2)\nos.kill(os.getpid(), signal.SIGKILL)"),
    "allowed": ("expect: nothing\nallow: stall, crash\nstatus: 1", CRASH),
    "hang": ("expect: stall\nstop-after: 100000\noptions: --threshold stall_seconds=2", HANG),
    "hidden": (
        "expect: nothing\nholds: printed == 'train.py None False\\n'",
        TRAIN + "print(sys.argv[0], __doc__, '# ' + 'cause' in open(__file__).read())  # cause",
    ),
}
WRONG = {
    "no run was recorded": ("expect: nothing", "print('nothing to watch')"),
    "no step was recorded": ("expect: nothing", "import watchtrain\nwatchtrain.start()"),
    "ended with status 3, not": ("expect: nothing\nallow: crash", TRAIN + "sys.exit(3)"),
    "ended with status 1, not": ("expect: crash\nstatus: SIGKILL", CRASH),
    "ended with status 0, not": ("expect: nothing\nstop-after: 100", TRAIN),
    "internal fault: watchtrain: a fault of ours": (
        "expect: nothing",
        TRAIN + "print('watchtrain: a fault of ours (KeyError) has cost some steps', file=sys.stderr)",
    ),
    "internal fault: a traceback": ("expect: nothing", TRAIN + OUR_TRACEBACK),
    "internal fault: the check for leaks failed with KeyError": (
        "expect: nothing",
        TRAIN + POST.format("CheckFailed(0, 'leaks', 'KeyError')"),
    ),
    "internal fault: the check for stall failed": (
        "expect: nothing",
        TRAIN + POST.format("Notice('rule stall', 'the check for stall failed')"),
    ),
    "internal fault: 5 steps were dropped": ("expect: nothing", TRAIN + POST.format("Dropped(0, 'test', 5)")),
    "missed divergence": ("expect: divergence", TRAIN),
    "false alarm: crash": ("expect: nothing\nstatus: 1", CRASH),
    "does not point at": ("expect: crash", TRAIN + "pass  # cause\nraise KeyError"),
    "does not name ValueError": ("expect: crash\nnames: ValueError", CRASH),
    "says KeyError": ("expect: crash\navoid: KeyError", CRASH),
    "untrue: status == 1": ("expect: nothing\nholds: status == 1\nholds: status == 0", TRAIN),
}


def write_case(lab, name, keys, body):
    return lab.write(f'"""A case.\n\n{keys}\n"""\n{textwrap.dedent(body)}\n', name)


def score(lab, *arguments, status):
    return lab.call([sys.executable, HERE / "run.py", *arguments], status=status)


def test_a_folder_of_right_cases_passes(lab):
    for name, (keys, body) in RIGHT.items():
        write_case(lab, f"right/{name}.py", keys, body)
    printed = score(lab, "right", status=0).stdout
    assert printed.endswith(f"cases: {len(RIGHT)} passed, 0 failed\n")


@pytest.mark.parametrize("complaint", WRONG)
def test_a_wrong_case_fails(lab, complaint):
    printed = score(lab, write_case(lab, "case.py", *WRONG[complaint]), status=1).stdout
    assert complaint in printed
    assert printed.endswith("cases: 0 passed, 1 failed\n")


def test_a_failure_shows_the_findings_and_the_output(lab):
    printed = score(lab, write_case(lab, "case.py", "expect: nothing", CRASH), status=1).stdout
    assert "critical crash at " in printed
    assert "KeyError: 'label'" in printed.partition("the end of stderr:")[2]


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("", "no line 'expect:'"),
        ("expect: leak", "no kind of finding 'leak'"),
        ("expect: nothing\nhold: True", "no key 'hold'"),
        ("expect: crash\nstatus: SIGNOPE", "SIGNOPE"),
    ],
)
def test_a_mistake_in_the_docstring_is_refused(lab, keys, error):
    assert error in score(lab, write_case(lab, "case.py", keys, TRAIN), status=2).stderr


def test_an_unknown_name_is_refused(lab):
    assert "no case in or called nowhere" in score(lab, "nowhere", status=2).stderr


def test_hiding_the_answer_keeps_the_line_numbers_of_every_case():
    scripts = list(HERE.glob("*/*.py"))
    assert scripts
    for script in scripts:
        source = script.read_text()
        case = parse(source)
        assert case.source.count("\n") == source.count("\n"), script
        assert "# cause" not in case.source, script
