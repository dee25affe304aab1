"""What runs inside the training process. It imports only the standard library, and torch if the user has.

A map, in the order of reading:

    watch, starting, session   the public API, and one run's life
    boot/, standby             how `watchtrain run` gets in, and waits for training to begin
    recorder                   the account of steps, waits and phases; with metrics, logbook, passes, wrapping
    observers, events          who listens to what; with models, which knows what is trained
    hooks/                     follow a loop that does not call the API
    frameworks                 what following Lightning, Keras and the like takes; `deepspeed` uses it
    probes/                    measure, by means of inspection/
    devices/                   read GPUs without a sync
    sender                     the one background thread; with sampling/ and transport/
    endings/                   how the run ended
"""

import time

# As near to the loading of the user's code as can be known. A source file that changed later is not read.
IMPORT_TIME = time.time()
