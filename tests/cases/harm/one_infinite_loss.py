"""One infinite loss that heals must not end the job.

expect: nothing
allow: non-finite
options: --stop-on stall,non-finite
"""

import math
import time

import watchtrain

w = watchtrain.start()
for s in range(1, 801):
    time.sleep(0.01)
    w.step(float("inf") if s == 100 else 0.3 + math.exp(-s / 100))
print("completed")
