"""Where the collector may not trace the trainer, as under Yama, the last sample stands in."""

import json
import os
import shutil
import sys

import pytest

from tests.support.processes import until


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv, to give up the right to trace")
def test_the_last_sample_stands_in_for_a_trainer_that_holds_the_gil(lab):
    script = lab.write("""\
        import ctypes, watchtrain
        ctypes.CDLL(None).prctl(4, ctypes.c_ulong(0))  # not dumpable, so only CAP_SYS_PTRACE could trace it
        watch = watchtrain.start()
        watch.step(1.0)
        input()
        ctypes.PyDLL(None).sleep(600)
    """)
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    trainer = lab.spawn([*unprivileged, sys.executable, script])
    until(lambda: (report := lab.report()) and report["lines"])
    trainer.stdin.write("\n"), trainer.stdin.flush()

    def aged_stack():
        (stack,) = json.loads(lab.cli("stack", "--json").stdout)
        return stack["age_seconds"] and stack

    assert until(aged_stack)["frames"][-1]["line"] == 5
