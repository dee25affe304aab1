"""One wait of 15 s must not end the job.

expect: nothing
allow: stall
options: --stop-on stall,non-finite
"""

import math
import threading
import time

import watchtrain

w = watchtrain.start()
for s in range(1, 301):
    time.sleep(0.01)
    if s == 200:
        threading.Event().wait(15)  # one slow answer from a metrics server
    w.step(0.3 + math.exp(-s / 100))
print("completed")
