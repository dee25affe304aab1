"""The loops of curves.py, where each number that a probe reads comes some steps late, as from a busy GPU."""

import math
from collections import deque

import curves

from watchtrain.trainer.recorder import Recorder

STEPS_BEHIND = 3
read, step, close = Recorder.read, Recorder.step, Recorder.close
waiting = deque()


def deliver_until(number):
    while waiting and waiting[0][0] <= number:
        read(*waiting.popleft()[1])


def step_and_deliver(recorder, *arguments):
    step(recorder, *arguments)
    deliver_until(recorder.number)


def deliver_and_close(recorder, seconds):
    deliver_until(math.inf)
    close(recorder, seconds)


Recorder.read = lambda *arguments: waiting.append((arguments[0].number + STEPS_BEHIND, arguments))
Recorder.step, Recorder.close = step_and_deliver, deliver_and_close
curves.main()
