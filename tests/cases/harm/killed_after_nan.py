"""Every step that was made before a signal is kept, the last NaNs too.

expect: crash
allow: non-finite
status: SIGKILL
holds: len(column("step")) == 1000
"""

import os
import signal
import time

import watchtrain

watch = watchtrain.start()
for step in range(1, 1001):
    time.sleep(0.001)
    watch.step(1 / step if step < 995 else float("nan"))
os.kill(os.getpid(), signal.SIGKILL)
