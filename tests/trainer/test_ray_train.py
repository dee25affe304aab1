"""A stand-in for the thread on which Ray Train calls a training function, in a worker that it then kills."""

import pytest

from tests.support.processes import until

RUNNER = """
    import threading, types

    class ThreadRunner:
        error = None

        def run(self, target):
            def call():
                try:
                    target()
                except Exception as error:
                    self.error = types.SimpleNamespace(_base_exc=error)

            thread = threading.Thread(target=call)
            thread.start()
            thread.join()

        def get_error(self):
            return self.error
"""


@pytest.mark.parametrize(("last_line", "state"), [("pass", "finished"), ("{}['label']", "failed")])
def test_the_run_ends_with_the_training_function(lab, last_line, state):
    lab.write(RUNNER, "ray/train/v2/_internal/execution/worker_group/thread_runner.py")
    script = f"""
        import os, watchtrain
        from ray.train.v2._internal.execution.worker_group.thread_runner import ThreadRunner
        def train():
            watchtrain.start().step(1.0)
            {last_line}
        ThreadRunner().run(train)
        os.kill(os.getpid(), 9)
    """
    lab.train(script, status=-9)
    until(lambda: not lab.collectors())
    assert lab.load().state == state
