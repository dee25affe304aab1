"""All that is known of how a run was set up, as names and texts."""

import shlex
from collections.abc import Iterator

from watchtrain.common import formatting, metric_names
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.hardware import Gpu
from watchtrain.records.lifecycle import Threads
from watchtrain.records.observations import BatchShape, Loader

_LOADER_SETTINGS = (
    "num_workers",
    "batch_size",
    "batches",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "dataset",
)


def settings(run: Run) -> dict[str, str]:
    """Those most likely to explain a difference come first. The run must have a rank."""
    return {name: str(value) for name, value in _settings(run) if value is not None}


def _settings(run: Run) -> Iterator[tuple[str, object]]:
    lead = run.lead
    assert lead
    for phase, loader in {loader.phase: loader for loader in lead.facts(Loader)}.items():
        yield from ((f"{phase} loader {name}", getattr(loader, name)) for name in _LOADER_SETTINGS)
    yield from ((f"{shape.subject} batch shape", shape.shape) for shape in lead.facts(BatchShape))
    for name in [name for name in run.metrics if metric_names.is_learning_rate(name)][:1]:
        yield "highest learning rate", formatting.number(float(run.curve(name).values.max()))
    yield "total steps", run.total_steps
    if lead.host.is_log or lead.trainer is None:
        return
    yield from _arguments(lead.trainer.command)
    yield "ranks", lead.trainer.world_size
    yield from (("torch threads", threads.torch_threads) for threads in lead.facts(Threads))
    gpus = [gpu.model for gpu in lead.host.facts(Gpu) if gpu.in_use]
    yield "GPUs", ", ".join(f"{gpus.count(model)} × {model}" for model in dict.fromkeys(gpus)) or None
    limits = lead.host.table(tables.HOST)
    cores = limits.last("cpu_limit_cores")
    memory = limits.last("memory_limit_bytes")
    yield "cores", cores and formatting.number(cores)
    yield "memory limit", memory and formatting.size(memory)
    yield from lead.settings.items()
    yield "host", lead.host.name
    yield "folder", lead.trainer.folder


def _arguments(command: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
    """By option, so that their order and `--lr 1` against `--lr=1` make no difference."""
    options: dict[str, list[str]] = {"arguments": []}
    latest = options["arguments"]
    for word in command[1:]:
        name, equals, value = word.partition("=")
        if word.startswith("--") or (word[:1] == "-" and word[1:2].isalpha()):
            latest = options.setdefault(name, [])
            latest += [value] if equals else []
        elif equals:  # as Hydra writes its overrides
            options[name] = [value]
        else:
            latest.append(word)
    for name, values in options.items():
        yield name, shlex.join(values) or (None if name == "arguments" else "given")
    yield "script", command[0] if command else None
