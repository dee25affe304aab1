"""In a process that multiprocessing has spawned: waits to see whether it is a loader's worker."""

from typing import Any

from watchtrain.trainer.hooks.patching import Patches


def sample_if_worker() -> None:
    patches = Patches()

    def start_sampling(*_: Any, **__: Any) -> None:
        from watchtrain.trainer.sampling import workers  # heavy, and most children never need it

        workers.start_sampling()

    def patch(module: Any) -> None:
        patches.around(module, "_worker_loop", start_sampling)

    patches.on_import("torch.utils.data._utils.worker", "the loader's workers", patch)
