"""Watch a training run: `watch = watchtrain.start()`, then `watchtrain attach` in another terminal."""

from watchtrain.trainer.watch import Watch, start

__all__ = ["Watch", "start"]
