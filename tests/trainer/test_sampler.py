import gc
import sys
import threading

import pytest

from tests.support.processes import until
from watchtrain.records import tables
from watchtrain.trainer.sampling.thread_stacks import stack_of


@pytest.mark.parametrize("collecting", [True, False])
def test_a_stack_is_read_innermost_first_and_the_collector_is_left_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        stack, line = stack_of(threading.get_ident()), sys._getframe().f_lineno
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert (stack[1][0], stack[1][1]) == (sys._getframe().f_code, line)
    assert stack_of(-1) == []


@pytest.mark.parametrize("question", ["input()", "sys.stdin.readline()"])
def test_waiting_for_an_answer_is_a_pause_and_no_steps_time(lab, question):
    trainer = lab.start(f"""
        import sys, watchtrain
        watch = watchtrain.start()
        watch.step(1.0)
        print("asking", flush=True)
        {question}
        watch.step(0.5)
    """)
    trainer.stdout.readline()
    until(lambda: any(lab.runs.glob("*/*.wt")) and (rank := lab.load().lead) and rank.heartbeat)
    until(lambda: lab.load().lead.heartbeat.phase == tables.PAUSED)
    trainer.communicate("y\n")
    assert lab.load().step == 2
