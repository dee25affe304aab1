"""Watch a training run: `watch = watchtrain.start()`, then `watchtrain attach` in another terminal."""

import sys

from watchtrain.trainer.watch import Watch, start

__all__ = ["Watch", "start"]

# This is the command by which multiprocessing starts a child, or the server that forks its children.
if any(
    "multiprocessing.spawn import" in word or "multiprocessing.forkserver import" in word
    for word in sys.orig_argv
):
    from watchtrain.trainer.hooks.spawned_workers import sample_if_worker

    sample_if_worker()
